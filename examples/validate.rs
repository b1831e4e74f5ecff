//! Scores the simulator on the published measurements, and rewrites `docs/accuracy.md`'s figures.
//!
//! `cargo run --release --example validate`; add `-- --fit` to fit the constants again first.

use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use ttft::internal::{validate, validate_calibration};

#[derive(Parser)]
struct Arguments {
    /// Fit src/presets/constants.toml again first
    #[arg(long)]
    fit: bool,
    /// Only print how well `ttft calibrate` predicts each series from two of its points
    #[arg(long, conflicts_with = "fit")]
    calibrate: bool,
}

fn main() -> ExitCode {
    let (root, Arguments { fit, calibrate }) = (Path::new(env!("CARGO_MANIFEST_DIR")), Arguments::parse());
    match if calibrate { validate_calibration(root) } else { validate(root, fit) } {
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
