//! The command line.

mod run;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

use crate::error::{Error, suggest};
use crate::report;
use crate::scenario::{BUILT_IN, FLAGSHIP, Scenario};

/// Simulates how long people wait for a large language model.
#[derive(Parser)]
#[command(
    name = "ttft",
    version,
    after_help = "Exit status: 0 done; 1 could not read or write; 2 bad input; 3 an objective was missed under --check."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON document, and nothing else
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Simulate a scenario, print a table, and write data, plots and a report
    Run(run::Run),
    /// Print what a scenario resolves to: the model's shape, the memory budget and every default
    Show(Chosen),
    /// List the built-in scenarios, models and GPUs
    List,
    /// Write a commented scenario to start from
    Init {
        /// The file to write, with or without ".toml"; a built-in scenario's name gives a copy of it
        name: PathBuf,
        /// The built-in scenario to copy
        #[arg(long, value_name = "SCENARIO")]
        from: Option<String>,
    },
}

#[derive(Args)]
struct Chosen {
    /// A TOML file, or the name of a built-in scenario
    #[arg(default_value = FLAGSHIP)]
    scenario: PathBuf,
    /// Change a key for every point, such as workload.rate=4 (repeatable)
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl Chosen {
    fn load(&self) -> Result<Scenario, Error> {
        let mut scenario = Scenario::load(&self.scenario)?;
        self.set.iter().try_for_each(|assignment| scenario.set(assignment).map(|_| ()))?;
        Ok(scenario)
    }
}

/// Runs the `ttft` command. It is here for the binary, and is no part of the library's interface.
pub fn main() -> ExitCode {
    let Cli { command, json } = Cli::parse();
    let done = match command {
        Command::Run(run) => run.run(json),
        Command::Show(chosen) => chosen.load().and_then(|scenario| print(&report::show(&scenario.points()?, json))),
        Command::List => print(&report::list(json)),
        Command::Init { name, from } => init(&name, from.as_deref(), json),
    };
    done.unwrap_or_else(|error| {
        // There is nowhere left to tell of a failure to write this.
        let _ = writeln!(std::io::stderr(), "error: {}", report::printable(&error.to_string()));
        ExitCode::from(if error.is_bad_input() { 2 } else { 1 })
    })
}

/// A reader that has seen enough, such as `head`, is no failure.
fn print(text: &str) -> Result<ExitCode, Error> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(cause) if cause.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Error::io("write", Path::new("the output"), cause))
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn init(name: &Path, from: Option<&str>, json: bool) -> Result<ExitCode, Error> {
    let path = if name.extension().is_some_and(|ending| ending == "toml") {
        name.to_owned()
    } else {
        name.with_added_extension("toml")
    };
    let built_in = |wanted: &str| BUILT_IN.iter().find(|(name, _)| *name == wanted);
    let namesake = path.file_stem().and_then(|stem| built_in(stem.to_str()?));
    let from = from.or(namesake.map(|(name, _)| *name)).unwrap_or("starter");
    let unknown = || {
        Error::input(
            format!("--from {from}: there is no such scenario"),
            suggest(from, BUILT_IN.iter().map(|(name, _)| *name)),
        )
    };
    let (_, text) = built_in(from).ok_or_else(unknown)?;
    if path.exists() {
        return Err(Error::input(
            format!("{} is there already", path.display()),
            "choose another name, or remove that file",
        ));
    }
    let written = std::fs::File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|cause| Error::io("write", &path, cause))?;
    let path = path.display().to_string();
    print(&if json {
        format!("{}\n", serde_json::json!({ "path": path }))
    } else {
        format!("Wrote {path}. Edit it, and then: ttft run {path}\n")
    })
}
