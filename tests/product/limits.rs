//! What is too large is refused under a cap on memory and processor time, and a run that is cut off leaves no trace.

use std::process::{Command, Output, Stdio};

use crate::harness::*;

const TTFT: &str = env!("CARGO_BIN_EXE_ttft");

/// `$0` is the command.
fn shell(case: &Case, script: &str) -> Output {
    Command::new("sh").args(["-c", script, TTFT]).current_dir(&case.folder).output().unwrap()
}

fn names(case: &Case) -> Vec<String> {
    let entries = std::fs::read_dir(case.folder.path().join("out")).unwrap();
    let mut names: Vec<String> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn what_is_past_a_limit_is_refused_at_once() {
    let (deep, nested) = ("a.".repeat(50_000), "[".repeat(50_000));
    let case = Case::new(&[MD1])
        .with("deep.toml", &format!("{deep}a = 1"))
        .with("nested.toml", &format!("a = {nested}"))
        .with("nested.jsonl", &format!("{{\"a\": {nested}}}"));
    let absurd = [
        ("case.toml --set workload.requests=1e15", "requests"),
        ("case.toml --set workload.requests=1e8 --set workload.answer_tokens=1e8", "million million tokens"),
        (
            "case.toml --set workload.concurrency=1 --set workload.duration=365d --set timing.step=1ns",
            "100 million requests",
        ),
        ("case.toml --set fleet.replicas=100000 --set engine.dp=1024", "ranks"),
        ("case.toml --set workload.prompt_tokens=1e9", "prompt_tokens"),
        ("case.toml --set workload.rate=inf", "rate"),
        ("case.toml --set workload.duration=1e30s", "a year"),
        ("case.toml --set workload.trace=/dev/zero", "more than"),
        ("case.toml --set workload.trace=nested.jsonl", "recursion"),
        (&format!("case.toml --set {deep}a=1"), "too many dots"),
        ("deep.toml", "deep.toml"),
        ("nested.toml", "nested.toml"),
        ("/dev/zero", "more than"),
    ];
    for (arguments, words) in absurd {
        let output = shell(&case, &format!("ulimit -v 2000000; ulimit -t 30; exec \"$0\" run --jobs 1 {arguments}"));
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && message.contains(words), "{words}: {message:.300}");
    }
}

#[test]
fn an_interrupt_or_a_full_disk_leaves_the_last_results_whole() {
    let case = Case::new(&[MD1]);
    case.run(&["workload.requests=10"]);
    let before = (names(&case), case.read("out/requests.csv"));
    let endless = ["workload.requests=1e7", "repeats=10"];
    let mut child =
        Command::new(TTFT).args(arguments(&endless, &["--no-requests"])).current_dir(&case.folder).spawn().unwrap();
    while names(&case) == before.0 {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::yield_now();
    }
    shell(&case, &format!("kill -INT {}", child.id()));
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert_eq!((names(&case), case.read("out/requests.csv")), before);

    // What a killed run leaves goes with the next one.
    std::fs::create_dir(case.folder.path().join("out/.ttft-staging-old")).unwrap();
    let case = case.with("out/.ttft-staging-old/requests.csv.0", "half");

    // A limit on a file's size makes a write fail as a full disk does.
    let full = shell(&case, "trap '' XFSZ; ulimit -f 100; exec \"$0\" run case.toml --out out");
    assert!(
        full.status.code() == Some(1)
            && String::from_utf8_lossy(&full.stderr).contains("cannot write out/requests.csv")
    );
    assert_eq!((names(&case), case.read("out/requests.csv")), before);
}

#[test]
fn a_closed_pipe_loses_no_file() {
    let case = Case::new(&[TEN_MS, ONE_REQUEST]);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = Command::new(TTFT);
    let output = command
        .args(arguments(&[], &[]))
        .current_dir(&case.folder)
        .stdout(writer)
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    assert!(output.status.success() && output.stderr.is_empty() && case.read("out/summary.json").ends_with("}\n"));
}

#[test]
fn no_file_is_replaced_or_removed_that_is_not_as_we_wrote_it() {
    let case = Case::new(&[TEN_MS, ONE_REQUEST]);
    case.run(&[]);
    let edited = case.read("out/resolved.toml").replace("10ms", "20ms");
    let case = case.with("out/resolved.toml", &edited);
    assert!(case.refusal(&[]).contains("out/resolved.toml would be replaced"));
    std::fs::remove_file(case.folder.path().join("out/resolved.toml")).unwrap();
    let case = case.with("out/requests.csv", "my own");
    assert!(case.refusal(&[]).contains("out/requests.csv would be replaced"));
    case.points(&[]);
    assert_eq!(case.read("out/requests.csv"), "my own");
    // Nor does one command clear away another's.
    assert_eq!(case.ask("explain", &[]).0, 0);
    case.points(&[]);
    assert!(["explain.json", "summary.json"].iter().all(|name| names(&case).contains(&(*name).to_owned())));
}
