//! What an engine logs as it starts: its release, its arguments and the size of its KV pool.

use serde_json::Value;

use super::{Worker, python};
use ttft_presets::{Dialect, FLAGS};

/// The engine of the log's last start, or `None` if the text is no such log.
pub fn read(name: &str, text: &str) -> Option<Worker> {
    // A log whose beginning is lost still names its pool.
    let is_its = |dialect: &Dialect| {
        text.contains(&dialect.start)
            || dialect.logged.iter().any(|(mark, flag)| flag == "kv_tokens" && text.contains(mark))
    };
    let (kind, dialect) = FLAGS.engines.iter().find(|(_, dialect)| is_its(dialect))?;
    let mut worker = Worker { is_reported: true, ..Worker::new(name, kind) };
    let start = text.rfind(&dialect.start);
    if let Some(Value::Object(mut arguments)) = start.map(|at| python::value(line_from(text, at + dialect.start.len())))
    {
        // SGLang logs every argument. Of those that are not known, only a switch that is on was surely given.
        let is_given = |name: &String, value: &mut Value| {
            dialect.flag(name).is_some_and(|flag| flag.names().any(|own| own == name)) || *value == true
        };
        if kind == "sglang" {
            arguments.retain(is_given);
        }
        arguments.remove("config");
        worker.set("", arguments.into());
    }
    // TensorRT-LLM marks each of its processes as a start, so there each figure's last mention counts.
    let from = start.filter(|_| kind != "trtllm").unwrap_or(0);
    for (mark, flag) in &dialect.logged {
        let Some(at) = text.rfind(mark).filter(|&at| at >= from || flag == "version") else { continue };
        match value(line_from(text, at + mark.len())) {
            Value::String(version) if flag == "version" => worker.version = Some(version),
            value => worker.set(flag, value),
        }
    }
    Some(worker)
}

fn line_from(text: &str, at: usize) -> &str {
    text[at..].lines().next().unwrap_or_default()
}

/// The value at the start of a text. A number may have commas between its thousands, and end a sentence.
fn value(text: &str) -> Value {
    let word = text.split_whitespace().next().unwrap_or_default();
    if !word.starts_with(|c: char| c.is_ascii_digit()) {
        return python::value(text);
    }
    let digits = word.split(|c: char| !c.is_ascii_digit() && !",.".contains(c)).next().unwrap_or_default();
    digits.trim_end_matches('.').replace(',', "").into()
}
