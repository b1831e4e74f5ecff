//! What `ttft list` prints.

use serde_json::{Value, json};

use super::Table;
use ttft_presets::{GPUS, MODELS};
use ttft_scenario::{BuiltIn, Scenario};
use ttft_text::units::short;

pub fn list(built_in: BuiltIn, as_json: bool) -> String {
    let question = |name, text| {
        let scenario = Scenario::from_toml(name, text).expect("a built-in scenario is valid");
        scenario.question().0
    };
    let scenarios = built_in.iter().map(|&(name, text)| vec![name.to_owned(), question(name, text)]);
    let models = MODELS.iter().map(|(name, model)| {
        let (total, active) = (short(model.total_params() / 1e9), short(model.active_params() / 1e9));
        let active = model.experts.map_or(String::new(), |_| format!(", {active}B active"));
        vec![name.clone(), format!("{total}B parameters{active}; {}", model.source)]
    });
    let gpus = GPUS.iter().map(|(name, gpu)| {
        let (memory, speed) = (short(gpu.memory / f64::from(1 << 30)), short(gpu.memory_bandwidth / 1e12));
        vec![
            name.clone(),
            format!(
                "{}: {memory} GiB at {speed} TB/s, {} TFLOP/s in 16 bits",
                gpu.source.split(';').next().unwrap_or_default(),
                short(gpu.bf16_tflops)
            ),
        ]
    });
    let sections: [(&str, &str, Vec<Vec<String>>); 3] = [
        ("scenarios", "ttft run NAME", scenarios.collect()),
        ("models", "model.preset", models.collect()),
        ("gpus", "hardware.gpu", gpus.collect()),
    ];
    if as_json {
        let entries =
            |rows: &[Vec<String>]| rows.iter().map(|row| json!({ "name": row[0], "description": row[1] })).collect();
        return format!(
            "{:#}\n",
            Value::Object(sections.iter().map(|(key, _, rows)| ((*key).to_owned(), entries(rows))).collect())
        );
    }
    let tables = sections.map(|(key, usage, rows)| {
        Table { header: vec![key.to_owned(), format!("for {usage}")], labels: 2, rows }.to_text()
    });
    tables.join("\n")
}
