//! A GPU's datasheet figures. Sizes are in bytes, and bandwidths in bytes a second.

use serde::Deserialize;

use super::Format;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Gpu {
    pub source: String,
    pub tags: Vec<String>,
    pub memory: f64,
    pub memory_bandwidth: f64,
    pub bf16_tflops: f64,
    pub fp8_tflops: Option<f64>,
    pub fp4_tflops: Option<f64>,
    pub int8_tflops: Option<f64>,
    /// The speed to the other GPUs of its node: NVLink, Infinity Fabric or PCIe.
    pub scale_up_bandwidth: f64,
    /// The GPUs that those links join.
    pub scale_up_domain: u32,
    pub nic_bandwidth: f64,
    /// The speed from CPU memory.
    pub host_bandwidth: f64,
    #[serde(default)]
    pub mesh: bool,
}

impl Gpu {
    /// The peak FLOP/s, if the GPU can multiply weights of this format as they are.
    pub fn peak(&self, format: Format) -> Option<f64> {
        let tflops = match format {
            Format::Bf16 | Format::Fp16 => Some(self.bf16_tflops),
            Format::Fp8 => self.fp8_tflops,
            Format::Int8 => self.int8_tflops,
            Format::Nvfp4 | Format::Mxfp4 => self.fp4_tflops,
            Format::Int4 | Format::Q4KM => None,
        };
        tflops.map(|tflops| 1e12 * tflops)
    }

    /// The FLOP/s that bound such weights. Those that the GPU cannot multiply as they are get unpacked to 16 bits.
    pub fn flops(&self, format: Format) -> f64 {
        self.peak(format).unwrap_or(1e12 * self.bf16_tflops)
    }

    /// Bytes a second from one GPU to the others of a group of `gpus`, within its node.
    pub fn link(&self, gpus: u32) -> f64 {
        let peers = |gpus: u32| f64::from(gpus.min(self.scale_up_domain).max(2) - 1);
        self.scale_up_bandwidth * if self.mesh { peers(gpus) / peers(self.scale_up_domain) } else { 1.0 }
    }

    pub fn nodes(&self, gpus: u32) -> u32 {
        gpus.div_ceil(self.scale_up_domain)
    }
}
