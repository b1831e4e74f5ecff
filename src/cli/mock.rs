//! `ttft mock`.

use std::net::{IpAddr, Ipv4Addr};

use clap::Args;
use ttft_report as report;
use ttft_text::error::Error;

use super::arguments::Chosen;
use super::{Reply, note, print};
use crate::mock::{self, Served};

#[derive(Args)]
pub struct Mock {
    #[command(flatten)]
    chosen: Chosen,
    /// The address to listen on; anyone who can reach it may send requests
    #[arg(long, value_name = "ADDRESS", default_value_t = Ipv4Addr::LOCALHOST.into(), value_parser = host)]
    host: IpAddr,
    /// 0 takes any that is free
    #[arg(long, default_value_t = 8000)]
    port: u16,
    /// Run this many times as fast as real time
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0, value_parser = speed, allow_negative_numbers = true)]
    speed: f64,
}

fn host(text: &str) -> Result<IpAddr, &'static str> {
    let address = if text == "localhost" { "127.0.0.1" } else { text };
    address.parse().map_err(|_| "use an IP address, such as 127.0.0.1, or 0.0.0.0 for all of this machine's")
}

fn speed(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|speed| (0.001..=1e5).contains(speed)).ok_or("use a number from 0.001 to 100000")
}

impl Mock {
    pub fn run(self, json: bool) -> Result<Reply, Error> {
        let scenario = self.chosen.load()?;
        let points = scenario.points()?;
        let served = Served::new(&points[0], scenario.name());
        let mut about = vec![format!("The mock serves the model `{}` until Ctrl-C.", served.model)];
        if points.len() > 1 {
            let first = report::describe(points[0].params());
            about.push(format!(
                "Of {} points, it is the first: {first}. --case and --set choose another.",
                points.len()
            ));
        }
        about.extend(report::replica(&points[0]));
        about
            .push("Your clients take the place of the scenario's arrivals, timeouts, retries and patience.".to_owned());

        let server = mock::Mock::bind(served, (self.host, self.port).into(), self.speed)?;
        let url = server.url();
        print(&format!("{}\n", if json { serde_json::json!({ "url": url }).to_string() } else { url }))?;
        note(&report::printable(&report::paragraph(&about.join(" "))));
        server.run(note).map(|()| Reply::default())
    }
}
