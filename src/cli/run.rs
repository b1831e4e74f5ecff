//! `ttft run`.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::{Chosen, print};
use crate::error::Error;
use crate::metrics::Record;
use crate::report::{self, Folder, Report, RequestsCsv};
use crate::scenario::Resolved;
use crate::study::{self, Observer, Options};

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    chosen: Chosen,
    /// Where the files go [default: output/<scenario name>]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Write no plots and no report
    #[arg(long)]
    no_plots: bool,
    /// Write no requests.csv
    #[arg(long)]
    no_requests: bool,
    /// Threads to use [default: one for each core]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Use the plain reference engine, which is slower and gives the same results
    #[arg(long)]
    stepwise: bool,
    /// Exit with status 3 if any point misses an objective in [slo]
    #[arg(long)]
    check: bool,
}

struct Progress<'a> {
    points: &'a [Resolved],
    bar: ProgressBar,
    requests: Option<RequestsCsv<'a>>,
}

impl Observer for Progress<'_> {
    fn wants_records(&self) -> bool {
        self.requests.is_some()
    }

    fn repeat_done(&self, point: usize, repeat: u32, records: &[Record]) -> Result<(), Error> {
        self.bar.inc(1);
        self.requests
            .as_ref()
            .map_or(Ok(()), |requests| requests.add(point, &self.points[point].setup, repeat, records))
    }
}

impl Run {
    pub fn run(self, json: bool) -> Result<ExitCode, Error> {
        let scenario = self.chosen.load()?;
        let points = scenario.points()?;
        if self.check && points.iter().all(|point| point.objectives.is_empty()) {
            return Err(Error::input(
                "--check: the scenario has no objective",
                "add one under [slo], such as ttft = { p95 = \"2s\" }",
            ));
        }
        let out = self.out.unwrap_or_else(|| Path::new("output").join(scenario.name()));
        let folder = Folder::stage(&out)?;

        // The bar draws itself only on a terminal.
        let style = ProgressStyle::with_template("{bar:40} {pos} of {len} runs").expect("the template is valid");
        let runs = points.iter().map(|point| u64::from(point.setup.repeats)).sum();
        let progress = Progress {
            points: &points,
            bar: ProgressBar::new(runs).with_style(style).with_finish(ProgressFinish::AndClear),
            requests: (!self.no_requests).then(|| RequestsCsv::new(&folder)),
        };
        progress.bar.tick();
        let options = Options { jobs: self.jobs.map(usize::from), stepwise: self.stepwise };
        let results = study::run(&scenario, &points, options, &progress)?;

        let report = Report::new(&scenario, &points, &results);
        progress.requests.as_ref().map_or(Ok(()), |requests| requests.join(points.len()))?;
        report.write_data(&folder)?;
        if !self.no_plots {
            study::threads(options)?.install(|| report.write_page(&folder))?;
        }
        drop(progress);
        let files = folder.publish()?;

        print(&if json { results.to_json() } else { report::printable(&report.terminal(&out, &files)) })?;
        let missed = self.check && results.points().iter().any(|point| point.slo_met() == Some(false));
        Ok(ExitCode::from(if missed { 3 } else { 0 }))
    }
}
