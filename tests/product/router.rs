//! A routing policy that is written against the library.

use ttft::{Arrival, Options, ReplicaView, Router, Scenario};

/// Takes the replica that costs least, and the first of equal ones.
#[derive(Clone, Debug)]
struct Cheapest(fn(&ReplicaView) -> u32);

impl Router for Cheapest {
    fn choose<'a>(&mut self, _: &Arrival, replicas: &'a [ReplicaView]) -> &'a ReplicaView {
        replicas.iter().min_by_key(|replica| self.0(replica)).unwrap()
    }
}

fn figure(scenario: &Scenario, path: &str) -> f64 {
    scenario.run(Options::default()).unwrap().points()[0].figure(path).unwrap()
}

#[test]
fn a_copy_of_a_built_in_router_gives_its_figures() {
    let text = "timing.step = '10ms'\nengine.max_num_seqs = 2\nfleet = { replicas = 3, load_refresh = '50ms' }\n\
                workload = { rate = 40, requests = 2000, prompt_tokens = 1, answer_tokens = { min = 1, max = 20 } }";
    let mut scenario = Scenario::from_toml("three", text).unwrap();
    let built_in = figure(&scenario, "ttft_ms.mean");
    assert_eq!(figure(scenario.route_with(Cheapest(|replica| replica.in_flight)), "ttft_ms.mean"), built_in);
}

#[test]
fn a_router_decides_who_waits() {
    // Two requests come at once. On one replica the second waits out the first's 100 ms, and on two it does not.
    let text = "timing.step = '100ms'\nengine.max_num_seqs = 1\nfleet.replicas = 2\n\
                workload = { concurrency = 2, requests = 2, prompt_tokens = 1, answer_tokens = 1 }";
    let mut scenario = Scenario::from_toml("two", text).unwrap();
    assert_eq!(figure(scenario.route_with(Cheapest(|replica| replica.number)), "ttft_ms.mean"), 150.0);
    assert_eq!(figure(scenario.route_with(Cheapest(|replica| replica.in_flight)), "ttft_ms.mean"), 100.0);
}
