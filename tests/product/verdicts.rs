//! Fleets whose own run looks well, and whose traffic cannot last. Each server here completes ten requests a second.

use serde_json::{Value, json};

use crate::harness::*;

const SERVER: &str =
    "timing.step = '100ms'\nengine.max_num_seqs = 1\nworkload.prompt_tokens = 10\nworkload.answer_tokens = 1\n";
const STUBBORN: &str = "engine.abort_on_disconnect = false\nclient = { first_byte_timeout = '5s', retries = 5 }\n";

fn verdict(point: &Value) -> Value {
    json!([point["stability"], point["slo_met"]])
}

fn judged(keys: &[&str]) -> Value {
    verdict(&Case::new(&[SERVER, &keys.join("\n")]).point(&[]))
}

#[test]
fn a_fallback_that_gets_more_than_it_serves_is_overloaded() {
    let limits = "limits.queue = 5\ngateway.fallback = ['b']\nproviders.b.limits.queue = 'none'\nslo.ttft.p95 = '10m'";
    let case = Case::new(&[SERVER, limits, "workload.requests = 2000"]);
    let point = case.point(&["workload.rate=25"]);
    assert_eq!(verdict(&point), json!(["overloaded", false]));
    assert_near(figure(&point, "throughput.requests_per_s"), 20.0, 0.03);
    assert_eq!(verdict(&case.point(&["workload.rate=15"])), json!(["shedding", true]));
}

#[test]
fn one_replica_that_falls_behind_overloads_its_fleet() {
    // In turn, the slow replica gets 5 a second, and serves 4.76.
    let fleet = "workload.rate = 20\nworkload.requests = 1000\nfleet.replicas = 4\nfailures.a.slowdown = 2.1\nslo.ttft.p95 = '20s'";
    assert_eq!(judged(&[fleet, "fleet.router = 'round-robin'"]), json!(["overloaded", false]));
    assert_eq!(judged(&[fleet, "fleet.router = 'least-loaded'"]), json!(["stable", true]));
}

#[test]
fn a_limit_that_the_run_ends_before_counts_against_any_traffic() {
    // A full queue is a wait of 100 s. At 10.5 a second, it takes over half an hour to fill.
    let limit = "limits.queue = 1000\nslo.ttft.p95 = '60s'\n";
    let steady = "workload.rate = 10.5\nworkload.duration = '2m'";
    assert_eq!(judged(&[limit, steady]), json!(["shedding", false]));
    assert_eq!(judged(&[limit, steady, "workload.daily.swing = 0.01"]), json!(["shedding", false]));
    let rows: String = (0..2000).map(|at| format!("{},10,1\n", f64::from(at) / 10.5)).collect();
    let case = Case::replaying(&[SERVER.split_once("workload").unwrap().0, limit], &format!("{PLAIN}{rows}"));
    let point = case.point(&[]);
    assert_eq!(verdict(&point), json!(["shedding", false]));
    assert_near(figure(&point, "throughput.requests_per_s"), 10.0, 0.03);
}

#[test]
fn a_closed_loop_is_overloaded_if_the_server_works_on_for_clients_that_left() {
    // Sixty clients send 12 attempts a second, if each waits for 5 s.
    let clients = "workload.concurrency = 60\nworkload.requests = 2000\nslo.ttft.p95 = '1m'";
    assert_eq!(judged(&[STUBBORN, clients]), json!(["overloaded", false]));
}

#[test]
fn a_run_that_ends_in_a_collapse_is_metastable() {
    // The outage leaves a wait of over 5 s. Each request is then sent six times, which is 24 attempts a second.
    let traffic = "workload.rate = 4\nworkload.duration = '30m'\nslo.ttft.p95 = '2s'";
    let outage = "incident = { start = '29m', duration = '20s', slowdown = 10 }";
    assert_eq!(judged(&[STUBBORN, traffic, outage]), json!(["metastable", false]));
    assert_eq!(judged(&[traffic, outage]), json!(["stable", true]));
}

#[test]
fn requests_that_a_run_cuts_off_count_against_its_objectives() {
    // A tenth of the requests come while the server all but stands still.
    let traffic = "workload.rate = 5\nworkload.duration = '10m'\nworkload.drain = false\nslo.ttft.p95 = '1s'";
    let outage = "incident = { start = '9m', duration = '2m', slowdown = 1000 }";
    assert_eq!(judged(&[traffic, outage]), json!(["stable", false]));
}

#[test]
fn a_window_makes_no_objective_easier() {
    // At a load of 0.95, an M/D/1 queue's wait has a p95 near 3 s.
    let cold = "workload.rate = 9.5\nworkload.requests = 200\nworkload.warmup = 0\nslo.ttft.p95 = '1.5s'";
    assert_eq!(judged(&[cold, "slo.window = '1m'"]), json!(["stable", false]));
}

#[test]
fn an_autoscaled_fleet_is_judged_at_the_size_that_it_shrinks_to() {
    // The autoscaler shrinks the fleet until five requests wait at each replica, which takes 500 ms.
    let traffic = "workload.rate = 30\nworkload.duration = '4m'\nslo.ttft.p95 = '500ms'\nfleet.replicas = 6";
    assert_eq!(judged(&[traffic]), json!(["stable", true]));
    let scaled = "fleet.cold_start = '2m'\nfleet.autoscale = { queue = 5, max = 8 }";
    assert_eq!(judged(&[traffic, scaled]), json!(["stable", false]));
}

#[test]
fn the_cost_of_an_hour_is_that_of_the_long_run() {
    // Of 18,000 requests an hour, 12,000 cost $0.001 each. The other 6,000 are over the quota, and cost $0.01.
    let traffic = "workload.rate = 5\nworkload.requests = 500\nworkload.warmup = 0\nlimits.requests_per_minute = 200";
    let prices = "price = { input = 100, answer = 0 }\ngateway.fallback = ['b']\n\
        providers.b = { limits = { requests_per_minute = 'none' }, price = { input = 1000, answer = 0 } }";
    assert_near(figure(&Case::new(&[SERVER, traffic, prices]).point(&[]), "cost.usd_per_hour"), 72.0, 0.1);
}
