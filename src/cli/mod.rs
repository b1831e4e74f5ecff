//! The command line.

mod calibrate;
mod decide;
#[cfg(feature = "probe")]
mod probe;
mod run;

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

use crate::error::{Error, suggest};
use crate::report;
use crate::scenario::{BUILT_IN, FLAGSHIP, Scenario, json_schema};
use crate::serve::Server;
use crate::study::Options;
use crate::time::Nanos;
use crate::units::duration;

/// Simulates how long people wait for a large language model.
#[derive(Parser)]
#[command(
    name = "ttft",
    version,
    after_help = "Exit status: 0 done; 1 could not read or write; 2 bad input; 3 an objective was missed under --check, or no plan meets it."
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
    /// Find the smallest fleet that meets [slo], or the highest rate that a fleet holds
    Plan(decide::Plan),
    /// Say what the tail is made of, and which changes would cut it most
    Explain(decide::Explain),
    /// Run two designs on the same requests, and print their differences with intervals
    Compare(decide::Compare),
    /// Fit the timings to your own benchmark results, and write profile.toml
    Calibrate(calibrate::Calibrate),
    /// Measure a live OpenAI-compatible endpoint, for calibrate
    #[cfg(feature = "probe")]
    Probe(probe::Probe),
    /// Serve a page with sliders, on this machine
    Serve {
        #[command(flatten)]
        chosen: Chosen,
        /// 0 takes any that is free
        #[arg(long, default_value_t = 8730)]
        port: u16,
    },
    /// Print what a scenario resolves to: the model's shape, the memory budget and every default; or describe a trace
    Show(Chosen),
    /// List the built-in scenarios, models and GPUs
    List,
    /// Print a JSON Schema of scenarios, for an editor's completion
    Schema,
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
    /// Take only this one of its [cases]
    #[arg(long, value_name = "NAME")]
    case: Option<String>,
    /// Change a key for every point, such as workload.rate=4 (repeatable)
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl Chosen {
    fn load(&self) -> Result<Scenario, Error> {
        self.changed(Scenario::load(&self.scenario)?)
    }

    fn changed(&self, mut scenario: Scenario) -> Result<Scenario, Error> {
        self.case.iter().try_for_each(|case| scenario.choose_case(case))?;
        self.set.iter().try_for_each(|assignment| scenario.set(assignment).map(|_| ()))?;
        Ok(scenario)
    }
}

/// What every command that simulates takes.
#[derive(Args)]
struct Output {
    /// Where the files go [default: output/<scenario name>, or a folder in it with the command's name]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Write no plots and no report
    #[arg(long)]
    no_plots: bool,
    /// Write no requests.csv, which only `run` has
    #[arg(long)]
    no_requests: bool,
    /// Threads to use [default: one for each core]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Use the plain reference engine, which is slower and gives the same results
    #[arg(long)]
    stepwise: bool,
}

impl Output {
    fn home(scenario: &Scenario) -> PathBuf {
        Path::new("output").join(scenario.name())
    }

    fn options(&self) -> Options {
        Options { jobs: self.jobs.map(usize::from), stepwise: self.stepwise }
    }
}

/// Runs the `ttft` command. It is here for the binary, and is no part of the library's interface.
pub fn main() -> ExitCode {
    let Cli { command, json } = Cli::parse();
    report::clean_up_on_interrupt();
    let done = match command {
        Command::Run(run) => run.run(json),
        Command::Plan(plan) => plan.run(json),
        Command::Explain(explain) => explain.run(json),
        Command::Compare(compare) => compare.run(json),
        Command::Calibrate(calibrate) => calibrate.run(json),
        #[cfg(feature = "probe")]
        Command::Probe(probe) => probe.run(json),
        Command::Serve { chosen, port } => serve(&chosen, port, json),
        Command::Show(chosen) => show(&chosen, json),
        Command::Schema => print(&format!("{:#}\n", json_schema())),
        Command::List => print(&report::list(json)),
        Command::Init { name, from } => init(&name, from.as_deref(), json),
    };
    done.unwrap_or_else(|error| {
        // There is nowhere left to tell of a failure to write this.
        let _ = writeln!(std::io::stderr(), "error: {}", report::printable(&error.to_string()));
        ExitCode::from(if error.is_bad_input() { 2 } else { 1 })
    })
}

fn interval(text: &str) -> Result<Nanos, String> {
    duration(&text.into()).ok().filter(|&time| time > Nanos::ZERO).ok_or("use a time above 0, such as 10m".to_owned())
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

fn show(chosen: &Chosen, json: bool) -> Result<ExitCode, Error> {
    if !Scenario::is_trace(&chosen.scenario) {
        return print(&report::show(&chosen.load()?.points()?, json));
    }
    print(&report::show_trace(&chosen.changed(Scenario::of_trace(&chosen.scenario)?)?.with_any_load()?, json))
}

fn serve(chosen: &Chosen, port: u16, json: bool) -> Result<ExitCode, Error> {
    let server = Server::bind(&chosen.load()?, port)?;
    let url = server.url();
    print(&if json {
        format!("{}\n", serde_json::json!({ "url": url }))
    } else {
        format!("Open {url} in a browser. Ctrl-C ends this.\n")
    })?;
    server.run();
    Ok(ExitCode::SUCCESS)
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
