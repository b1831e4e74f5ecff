//! No import runs against the data's way: a folder of the simulator uses only those before it.
//! Cargo holds the layers above the simulator.

use std::path::{Path, PathBuf};

const SIMULATOR: &str = "time rng interrupt record kv workload cost engine cluster";

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match std::fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|ending| ending == "rs").then_some(path)),
    }
}

/// Each use of a later module, or of one that the order does not name.
fn offences(folder: &str, order: &str) -> Vec<String> {
    let (root, order) = (Path::new(env!("CARGO_MANIFEST_DIR")).join(folder), Vec::from_iter(order.split(' ')));
    let mut offences = Vec::new();
    for file in sources(root.clone()).iter().filter(|file| !file.ends_with("lib.rs") && !file.ends_with("main.rs")) {
        let module = file.strip_prefix(&root).unwrap().with_extension("");
        let own = order.iter().position(|name| module.starts_with(name)).expect("every module is in the order");
        let text = std::fs::read_to_string(file).unwrap();
        for path in text.split("crate::").skip(1) {
            let used = path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
            if !order[..=own].contains(&used) {
                offences.push(format!("{} uses crate::{used}", file.display()));
            }
        }
    }
    offences
}

#[test]
fn a_folder_imports_only_those_before_it() {
    assert_eq!(offences("crates/ttft-sim/src", SIMULATOR), [""; 0]);
}

#[test]
fn the_simulator_depends_on_no_file_format() {
    let manifest: toml::Table = include_str!("../../crates/ttft-sim/Cargo.toml").parse().unwrap();
    let names: Vec<&String> = manifest["dependencies"].as_table().unwrap().keys().collect();
    assert_eq!(
        names,
        ["dyn-clone", "hdrhistogram", "libm", "rand", "rand_distr", "rustc-hash", "serde", "slotmap", "smallvec"]
    );
}
