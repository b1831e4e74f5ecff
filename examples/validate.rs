//! Scores the simulator on the published measurements, and rewrites `docs/accuracy.md`'s figures.
//!
//! `cargo run --release --example validate`; add `-- --fit` to fit the constants again first.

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
    match ttft::validate(Path::new(env!("CARGO_MANIFEST_DIR")), Arguments::parse().fit) {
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
