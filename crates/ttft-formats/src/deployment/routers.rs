//! What stands before the engines: a router, or a proxy that names the prefill servers.

use serde_json::Value;

use super::arguments::{is_flag, spelt};
use super::shell::Command;
use super::{Findings, Worker, manifests};
use ttft_presets::FLAGS;

/// The ports to which a proxy sends each role's work, and the paths of the files in which it lists them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Proxy {
    prefill_ports: Vec<u16>,
    decode_ports: Vec<u16>,
    /// Each path has the name of the script that gives it.
    pub configs: Vec<(String, String)>,
}

impl Findings {
    /// Notes the router that a command starts, or that its variables choose.
    pub(super) fn add_router(&mut self, command: &Command) {
        for (program, router) in &FLAGS.common.routers {
            let variable = router.variable.as_ref().and_then(|name| command.environment.get(name));
            let parts = command.words.iter().flat_map(|word| word.split('='));
            let policy = parts.skip_while(|word| spelt(word) != router.flag).nth(1).or(variable.map(String::as_str));
            if command.words.contains(program) || variable.is_some() && self.router.is_none() {
                let named = policy.map_or(Some(&router.default), |policy| router.words.get(policy));
                self.router = named.map(String::as_str).or(self.router);
            }
        }
    }
}

impl Proxy {
    /// Notes the servers that a command names, if it starts a proxy before two pools.
    pub fn add(&mut self, source: &str, words: &[String]) {
        let is_of_trtllm = words.windows(2).any(|pair| pair[0].ends_with("trtllm-serve") && pair[1] == "disaggregated");
        if !is_of_trtllm && !words.iter().any(|word| word.contains("proxy") || word.contains("router")) {
            return;
        }
        let mut flag = String::new();
        for word in words.iter().flat_map(|word| word.split(['=', ','])) {
            match flag.as_str() {
                _ if is_flag(word) => flag = spelt(word),
                "prefill" | "prefiller_port" | "prefiller_ports" => self.prefill_ports.extend(port(word)),
                "decode" | "decoder_port" | "decoder_ports" => self.decode_ports.extend(port(word)),
                "c" | "config" | "config_file" if is_of_trtllm => self.configs.push((word.into(), source.into())),
                _ => {}
            }
        }
    }

    /// Notes the servers in the file of `trtllm-serve disaggregated`.
    pub fn add_config(&mut self, text: &str) {
        for config in manifests::documents(text).unwrap_or_default() {
            for (role, ports) in [("context", &mut self.prefill_ports), ("generation", &mut self.decode_ports)] {
                let urls = config[format!("{role}_servers")]["urls"].as_array().into_iter().flatten();
                ports.extend(urls.filter_map(Value::as_str).filter_map(port));
            }
        }
    }

    /// Whether only prefills are sent to this engine's port.
    pub fn sends_prefills_to(&self, worker: &Worker) -> bool {
        let own = worker.flags.get("port").and_then(|value| port(&manifests::word(value)));
        own.is_some_and(|own| self.prefill_ports.contains(&own) && !self.decode_ports.contains(&own))
    }
}

/// A port, given by itself or at the end of an address.
fn port(word: &str) -> Option<u16> {
    word.trim_end_matches('/').rsplit(':').next()?.parse().ok()
}
