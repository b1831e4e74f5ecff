//! `report.html`: one file that needs no other.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::findings::{cautions, findings};
use super::plot::Figure;
use super::{Report, Table, tables};
use crate::metrics::Part;

const TERMS: [(&str, &str); 8] = [
    ("ttfb", "time to the first byte of the response, which may be a heartbeat"),
    ("ttft", "time to the first token that the user can read"),
    ("ttfat", "time to the first token of the answer, after any reasoning"),
    ("tpot", "a request's mean time for each token after its first"),
    ("itl", "the gap between two tokens"),
    ("e2e", "time to the last token"),
    (
        "util.",
        "the offered load over what the fleet could serve of the same traffic; ! marks a point with a warning about it",
    ),
    ("never", "a request that does not get there counts as infinitely late, so failing cannot improve a percentile"),
];

impl Report<'_> {
    /// `drawings` are the figures with their SVG.
    pub(super) fn page(&self, drawings: &[(&Figure, String)]) -> String {
        let points = self.points();
        let (question, context) = self.scenario.question();
        let objectives = tables::objectives(points);
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (question) }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body {
                    h1 { (question) }
                    p.note { (context) " " (self.setting()) }
                    @for finding in findings(self.resolved, points) { p { (finding) } }
                    @for paragraph in self.trust() { p.note { (paragraph) } }
                    (table(&tables::headline(points)))
                    (terms(TERMS))
                    @for caution in cautions(points) {
                        p.warning { b { (caution.code) } " " (caution.place) ": " (caution.message) }
                    }
                    h2 { "Plots" }
                    @for (figure, svg) in drawings { figure role="img" aria-label=(figure.title) { (PreEscaped(svg)) } }
                    @if !objectives.rows.is_empty() {
                        h2 { "Objectives" }
                        (table(&objectives))
                    }
                    h2 { "Where the time to first token went" }
                    p.note { "Means over the completed requests. Each request's parts add up to its TTFT." }
                    (table(&tables::parts(points)))
                    (terms(Part::ALL.map(|part| (part.name(), part.meaning()))))
                    h2 { "The other clocks, and throughput" }
                    (table(&tables::clocks(points)))
                    h2 { "By prompt size" }
                    (table(&tables::buckets(points)))
                    h2 { "Scenario" }
                    p.note {
                        "With its defaults, as ttft " (env!("CARGO_PKG_VERSION")) " ran it. To repeat the run, save it as "
                        code { "again.toml" } " and type " code { "ttft run again.toml" } "."
                    }
                    pre { (self.scenario.resolved_toml(self.resolved)) }
                }
            }
        };
        page.into_string()
    }
}

fn table(table: &Table) -> Markup {
    html! {
        div.scroll tabindex="0" {
            table {
                thead { tr { @for (at, heading) in table.header.iter().enumerate() { th.label[at < table.labels] { (heading.trim()) } } } }
                tbody {
                    @for row in &table.rows {
                        tr { @for (at, cell) in row.iter().enumerate() { td.label[at < table.labels].missed[cell == "missed"] { (cell) } } }
                    }
                }
            }
        }
    }
}

fn terms(terms: impl IntoIterator<Item = (&'static str, &'static str)>) -> Markup {
    html! { dl { @for (term, meaning) in terms { dt { (term) } dd { (meaning) } } } }
}
