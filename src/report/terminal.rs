//! What `ttft run` prints.

use std::path::Path;

use super::findings::{Caution, cautions, findings};
use super::tables::{self, WIDTH};
use super::{Report, basis, details};

impl Report<'_> {
    pub fn terminal(&self, out: &Path, written: &[String]) -> String {
        let (points, (question, context)) = (self.points(), self.scenario.question());
        let texts = |texts: Vec<String>| texts.iter().map(|text| paragraph(text)).collect::<String>();
        // The intervals stand beside their figures if there is room, and below them otherwise.
        let with_intervals = tables::headline(points, true);
        let tables = match with_intervals.is_narrow() {
            true => with_intervals.to_text(),
            false => join([tables::headline(points, false).to_text(), tables::intervals(points).to_text()]),
        };
        join([
            [question, context, &self.setting()].into_iter().filter(|text| !text.is_empty()).map(paragraph).collect(),
            tables,
            details::classes(points).to_text(),
            details::pools(points).to_text(),
            details::path(points).to_text(),
            details::money(points).to_text(),
            texts(findings(self.resolved, points)),
            texts([tables::sampling_note(points).into_iter().collect(), basis::trust(points)].concat()),
            cautions(points).iter().map(warning).collect(),
            files(out, written),
        ])
    }
}

pub fn paragraph(text: &str) -> String {
    textwrap::fill(
        text,
        textwrap::Options::new(WIDTH).subsequent_indent("  ").word_splitter(textwrap::WordSplitter::NoHyphenation),
    ) + "\n"
}

pub fn warning(Caution { code, place, message }: &Caution) -> String {
    paragraph(&format!("{}: {message}", format!("warning: {code} {place}").trim_end()))
}

/// Joins the blocks that are not empty, with an empty line between them.
pub fn join(blocks: impl IntoIterator<Item = String>) -> String {
    blocks.into_iter().filter(|block| !block.is_empty()).collect::<Vec<_>>().join("\n")
}

pub fn files(out: &Path, files: &[String]) -> String {
    let is_data = |file: &&str| ![".svg", ".png", ".html"].iter().any(|ending| file.ends_with(ending));
    let data = files.iter().map(String::as_str).filter(is_data).collect::<Vec<_>>().join(", ");
    if !files.iter().any(|file| file == "report.html") {
        return paragraph(&format!("In {}: {data}", out.display()));
    }
    format!("Report: {}\n", out.join("report.html").display())
        + &paragraph(&format!("Beside it: its plots as SVG and PNG, {data}"))
}

/// Replaces the characters that could steer a terminal.
pub fn printable(text: &str) -> String {
    let turns_text = |c: char| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.replace(|c: char| c.is_control() && c != '\n' || turns_text(c), "\u{fffd}")
}
