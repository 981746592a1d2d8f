//! What a measurement was made on.

use serde::{Deserialize, Serialize};

use crate::base::cpu::{Isa, cores};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Machine {
    pub cpu: String,
    pub cores: usize,
    pub kernel: String,
    /// Of bloomgate.
    pub version: String,
    pub vector_path: String,
}

impl Machine {
    pub fn this() -> Self {
        let read = |path| std::fs::read_to_string(path).unwrap_or_default();
        let cpus = read("/proc/cpuinfo");
        let model = cpus
            .lines()
            .find_map(|line| Some(line.strip_prefix("model name")?.split_once(':')?.1));
        let release = read("/proc/sys/kernel/osrelease");
        Self {
            cpu: model.unwrap_or(std::env::consts::ARCH).trim().into(),
            cores: cores(),
            kernel: release
                .lines()
                .next()
                .unwrap_or(std::env::consts::OS)
                .into(),
            version: env!("CARGO_PKG_VERSION").into(),
            vector_path: Isa::best().name().into(),
        }
    }
}
