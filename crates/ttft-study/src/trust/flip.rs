//! Whether the model's error could turn a run's verdict on its objectives.

use ttft_sim::cluster::Provider;

use crate::capacity::Capacities;
use crate::{Point, Rigour, evaluate, in_the_long_run};
use ttft_scenario::{Resolved, Scenario};
use ttft_text::warning::Code;

/// A longer run is not repeated.
const MOST_REQUESTS: u64 = 300_000;

/// Runs the point again: with slower steps if it met its objectives, and with faster ones if it missed them.
/// Returns whether the verdict is another then, or `None` if there is no verdict, no known error, or no time.
pub fn would_flip(judged: &Point, scenario: &Scenario, point: &Resolved, capacities: &Capacities) -> Option<bool> {
    let (is_met, slower) = judged.summary.slo_met.zip(judged.trust.slower)?;
    if judged.summary.requests.offered > MOST_REQUESTS {
        return None;
    }
    let (mut other, pace) = (point.clone(), if is_met { slower } else { slower.inverse() });
    other.setup.providers.iter_mut().flat_map(Provider::pools_mut).for_each(|pool| pool.cost.scale(pace));
    let mut then = evaluate(scenario, 0, &other, false, &(), capacities);
    if judged.summary.warns_of(&[Code::MissesLater]) {
        then = then.and_then(|then| in_the_long_run(then, scenario, &other, capacities, Rigour::Quick));
    }
    // A run that is refused has been swamped.
    let is_met_then = then.is_ok_and(|then| then.summary.slo_met == Some(true));
    Some(is_met_then != is_met)
}
