//! Scores the simulator on the published measurements, and rewrites the figures of `docs/accuracy.md` and `docs/calibration.md`.
//!
//! `cargo run --release --features validation --example validate`; add `-- --fit` to fit the constants again first.

use std::path::Path;
use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
struct Arguments {
    /// Fit src/presets/constants.toml again first
    #[arg(long)]
    fit: bool,
}

fn main() -> ExitCode {
    match ttft::internal::validate(Path::new(env!("CARGO_MANIFEST_DIR")), Arguments::parse().fit) {
        Ok(table) => {
            print!("{table}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
