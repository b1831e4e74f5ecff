//! What `ttft run` prints.

use std::path::Path;

use super::findings::{Caution, cautions, findings};
use super::tables::{self, WIDTH};
use super::{Report, details};

impl Report<'_> {
    pub fn terminal(&self, out: &Path, files: &[String]) -> String {
        let paragraph = |text: &str| textwrap::fill(text, textwrap::Options::new(WIDTH).subsequent_indent("  ")) + "\n";
        let warning = |Caution { code, place, message }: &Caution| {
            paragraph(&format!("{}: {message}", format!("warning: {code} {place}").trim_end()))
        };
        let has = |name: &str| files.iter().any(|file| file == name);
        let plots = files.iter().filter(|file| file.ends_with(".svg")).count();
        let data: Vec<&str> = files
            .iter()
            .map(String::as_str)
            .filter(|file| ![".svg", ".png", ".html"].iter().any(|ending| file.ends_with(ending)))
            .collect();
        let files = match has("report.html") {
            true => {
                format!("Report: {}\n", out.join("report.html").display())
                    + &paragraph(&format!("Beside it: {plots} plots as SVG and PNG, {}", data.join(", ")))
            }
            false => paragraph(&format!("In {}: {}", out.display(), data.join(", "))),
        };
        let (question, context) = self.scenario.question();
        let blocks = [
            [question, context, &self.setting()].into_iter().filter(|text| !text.is_empty()).map(paragraph).collect(),
            tables::headline(self.points()).to_text(),
            details::classes(self.points()).to_text(),
            details::path(self.points()).to_text(),
            details::money(self.points()).to_text(),
            findings(self.resolved, self.points()).iter().map(|text| paragraph(text)).collect(),
            self.trust().iter().map(|text| paragraph(text)).collect(),
            cautions(self.points()).iter().map(warning).collect(),
            files,
        ];
        blocks.into_iter().filter(|block: &String| !block.is_empty()).collect::<Vec<_>>().join("\n")
    }
}

/// Text that cannot steer a terminal.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
}
