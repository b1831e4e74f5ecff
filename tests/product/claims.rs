//! `docs/claims.md` quotes what its commands give. This keeps the page fresh; it does not show that the figures are right.

use crate::harness::*;

/// The words of a shell command, which has no quotes but single ones around whole words.
fn words(command: &str) -> Vec<&str> {
    let unquoted = command
        .split('\'')
        .enumerate()
        .flat_map(|(at, piece)| if at % 2 == 1 { vec![piece] } else { piece.split_whitespace().collect() });
    unquoted.filter(|word| *word != "\\").collect()
}

#[test]
fn every_figure_in_bold_is_in_its_commands_report() {
    let (_, claims) = include_str!("../../docs/claims.md").split_once("\n## ").unwrap();
    let pieces: Vec<&str> = claims.split("```").collect();
    assert!(pieces.len() > 30);
    for pair in pieces.chunks_exact(2) {
        let (case, command) = (Case::new(&[]), pair[1].strip_prefix("sh\nttft ").unwrap());
        case.print(&[&words(command)[..], &["--no-requests", "--out", "out"]].concat());
        let page = case.read("out/report.html");
        let figures: Vec<&str> = pair[0].split("**").skip(1).step_by(2).collect();
        let missing: Vec<_> = figures.iter().filter(|figure| !page.contains(&format!(">{figure}</td>"))).collect();
        assert!(!figures.is_empty() && missing.is_empty(), "{missing:?} are not from ttft {command}");
    }
}
