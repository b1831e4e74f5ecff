//! The invariants that every run must keep, checked on random scenarios.

mod scenarios;

use std::collections::BTreeSet;

use scenarios::random_scenario;
use ttft_sim::record::Part;
use ttft_sim::workload::Arrivals;

use ttft_experiment::metrics::Stats;
use ttft_scenario::Scenario;
use ttft_sim::cluster::{Gauges, Setup, simulate};
use ttft_sim::record::{Gaps, Outcome, Record, Usage};
use ttft_sim::time::Nanos;

const SCENARIOS: u64 = 5000;

fn run(setup: &Setup, text: &str, stepwise: bool, mut gauges: Gauges) -> (Vec<Record>, Vec<Usage>, [String; 2]) {
    let (mut records, mut gaps) = (Vec::new(), Gaps::new(Nanos(100_000_000)));
    let usages =
        simulate(setup, 0, stepwise, &mut gaps, &mut gauges, &mut |record| records.push(record.clone())).expect(text);
    let rest = [format!("{usages:?} {:?}", Stats::of_gaps(gaps)), format!("{:?}", gauges.readings)];
    (records, usages, rest)
}

/// Checks that the clients' counts of attempts and tokens agree with the providers'.
fn check_accounts(records: &[Record], usages: &[Usage], text: &str) {
    let clients = |figure: fn(&Record) -> u32| records.iter().map(figure).map(u64::from).sum::<u64>();
    let providers = |figure: fn(&Usage) -> u64| usages.iter().map(figure).sum::<u64>();
    assert_eq!(clients(|record| record.attempts), providers(|usage| usage.attempts), "{text}");
    if records.iter().all(|record| record.outcome != Outcome::Unfinished) {
        let wasted = providers(|usage| usage.wasted.reasoning + usage.wasted.answer);
        let answered = clients(|record| if record.outcome == Outcome::Completed { record.outputs() } else { 0 });
        assert_eq!(clients(|record| record.wasted), wasted, "{text}");
        assert_eq!(answered + wasted, providers(|usage| usage.tokens.reasoning + usage.tokens.answer), "{text}");
    }
}

/// In test builds, a stepwise run also checks that blocks are conserved, and `Nanos` checks that time never runs back.
#[test]
fn both_engines_agree_and_every_request_is_accounted_for() {
    let folder = tempfile::tempdir().unwrap();
    let (mut outcomes, mut parts) = (BTreeSet::new(), BTreeSet::new());
    // TTFT_SCENARIOS asks for a longer search.
    for seed in 0..std::env::var("TTFT_SCENARIOS").map_or(SCENARIOS, |count| count.parse().unwrap()) {
        let text = random_scenario(seed, folder.path());
        let setup = match Scenario::from_toml("random", &text).unwrap().points() {
            Err(error) if error.to_string().contains("state alone") => continue, // The tiny pool holds no request.
            points => points.expect(&text).remove(0).setup,
        };
        let may_refuse = ["limits.", "down = true", "conversation", "failures."].iter().any(|word| text.contains(word))
            || setup.primary().longest_prompt() < 100;
        if matches!(setup.workload.arrivals, Arrivals::Closed { .. })
            && may_refuse
            && (setup.workload.requests.is_none() || setup.workload.sustains())
        {
            continue; // Clients that are turned away at once would send without end.
        }
        let piles_up = setup.workload.sustains() && text.contains("abort_on_disconnect = false")
            || text.contains("9TB") && text.contains("'priority'");
        if piles_up && text.contains("background") {
            continue; // Attempts that were given up, or other tenants of a slow model, could queue until the run is refused.
        }
        let scheduler = &setup.primary().pool.scheduler;
        if setup.workload.sustains()
            && scheduler.policy.prefill_first
            && scheduler.max_num_seqs > 100
            && scheduler.kv_blocks > 1000
        {
            continue; // Prompts could stall the decodes until a hundred thousand wait, each visited in every step.
        }
        let [fast, plain] =
            [false, true].map(|stepwise| run(&setup, &text, stepwise, Gauges::new(25, Nanos(1_000_000_000))));
        let unwatched = run(&setup, &text, false, Gauges::none());
        assert!((&unwatched.0, &unwatched.2[0]) == (&fast.0, &fast.2[0]), "looking changed a result\n{text}");
        for (fast, plain) in fast.0.iter().zip(&plain.0) {
            assert_eq!(fast, plain, "{text}");
        }
        assert_eq!((fast.0.len(), &fast.2), (plain.0.len(), &plain.2), "{text}");
        check_accounts(&fast.0, &fast.1, &text);

        let mut ids: Vec<u64> = fast.0.iter().map(|record| record.id).collect();
        ids.sort_unstable();
        assert!(ids.iter().copied().eq(0..ids.len() as u64), "{text}");
        let expected = if let Arrivals::Trace(replay) = &setup.workload.arrivals {
            Some(replay.rows().len() as u64)
        } else {
            setup.workload.requests
        };
        let tasks = fast.0.iter().filter(|record| record.opens_task()).count();
        assert!(expected.is_none_or(|expected| expected == tasks as u64), "{text}");
        assert!(
            !setup.workload.drain || tasks == fast.0.iter().filter(|record| record.task_time.is_some()).count(),
            "{text}"
        );
        for record in &fast.0 {
            outcomes.insert(record.outcome.name());
            assert!(
                record.preemptions == 0 || !text.contains("trtllm") || text.contains("max-utilization"),
                "{record:?}\n{text}"
            );
            assert!(
                record.ttfb <= record.ttft && record.ttft <= record.ttfat && record.ttfat <= record.e2e,
                "{record:?}\n{text}"
            );
            assert_eq!(record.outcome == Outcome::Completed, record.e2e != Nanos::NEVER, "{record:?}\n{text}");
            assert!(
                record.cached < record.prompt && (setup.workload.drain <= (record.outcome != Outcome::Unfinished)),
                "{record:?}\n{text}"
            );
            if record.ttft != Nanos::NEVER {
                let sum = Part::ALL.iter().fold(Nanos::ZERO, |sum, &part| sum + record.parts[part]);
                assert_eq!(sum, record.ttft, "{record:?}\n{text}");
                parts.extend(Part::ALL.into_iter().filter(|&part| record.parts[part] > Nanos::ZERO).map(Part::name));
            }
        }
    }
    assert_eq!(
        (outcomes.len(), parts.len()),
        (6, Part::ALL.len()),
        "the scenarios reach only {outcomes:?} and {parts:?}"
    );
}
