//! What the recurrent kinds have in common: a matrix of state for each head, and a short convolution before it.

use super::{Device, Work};
use crate::cost::constants::{KERNEL_SOFTNESS, soft};

/// The sizes of one layer's state, in elements on all GPUs together.
pub(super) struct State {
    pub matrices: f64,
    pub matrix_bits: u32,
    /// The convolution's last inputs, which have 16 bits.
    pub inputs: f64,
}

/// A recurrent kernel's figures, fitted to the timings in `validation/linear_attention.csv`.
#[derive(Clone, Copy)]
pub(super) struct Kernel {
    /// The share of the memory's peak speed at which a decode reads and writes its state.
    pub bandwidth: f64,
    /// The least time for each token of a prompt, since its chunks are computed in turn.
    pub serial_us: f64,
    /// The share of the 16-bit peak that a prompt reaches.
    pub flops: f64,
}

impl State {
    pub fn bytes(&self, tp: u32) -> f64 {
        (f64::from(self.matrix_bits / 8) * self.matrices + 2.0 * self.inputs) / f64::from(tp)
    }

    pub fn work(&self, device: &Device, kernels: [Kernel; 2]) -> Work {
        let (kernel, gpu) = (device.of_family(kernels), device.gpu);
        // A token multiplies by each matrix three times: to recall, to update and to read.
        let multiplying = 6.0 * self.matrices / f64::from(device.tp) / (1e12 * gpu.bf16_tflops * kernel.flops);
        Work {
            per_token: soft(1e-6 * kernel.serial_us, multiplying, KERNEL_SOFTNESS),
            per_sequence: 2.0 * self.bytes(device.tp) / (gpu.memory_bandwidth * kernel.bandwidth),
            ..Work::default()
        }
    }
}
