//! `workload.curve`, `workload.daily` and `workload.spike`, whose factors on the rate multiply.

use ttft_sim::time::Nanos;
use ttft_sim::workload::Curve;

use super::Notes;
use crate::spec;
use crate::values::Interval;
use ttft_text::error::Problem;
use ttft_text::warning::{Code, Warning};

const KEYS: [&str; 3] = ["workload.curve", "workload.daily", "workload.spike"];
const DAY: Nanos = Nanos(86_400_000_000_000);
/// Straight lines between so many points of a period stay within 0.06% of its swing.
const KNOTS_A_PERIOD: u64 = 96;
const MOST_PERIODS: u64 = 10_000;

/// Of the run, which begins at `start` on the curve's clock.
pub fn resolve(given: &spec::Workload, start: Nanos, notes: &mut Notes) -> Result<Option<Curve>, Problem> {
    let curve = given.curve.as_ref().and_then(|curve| curve.0.as_ref()).map_or(&[][..], |curve| &curve.0);
    let daily = given.daily.as_ref().and_then(|daily| daily.0.as_ref());
    let spike = given.spike.as_ref().and_then(|spike| spike.0.as_ref());
    let present = KEYS.into_iter().zip([!curve.is_empty(), daily.is_some(), spike.is_some()]);
    KEYS.into_iter().for_each(|key| notes.unused_unless(given.rate.is_some(), key, "there is no workload.rate"));
    let Some((key, _)) = present.into_iter().find(|&(_, is_there)| is_there && given.rate.is_some()) else {
        return Ok(None);
    };
    let Some(Interval(duration)) = given.duration else {
        return Err(Problem::new(
            key,
            "a rate that varies with time needs a run of a known duration",
            "give workload.duration in place of workload.requests",
        ));
    };
    let end = start + duration;

    let mut times: Vec<Nanos> = curve.iter().map(|point| point.0).chain([start, end]).collect();
    let mut wave = (0.0, Nanos::ZERO, DAY);
    if let Some(daily) = daily {
        let period = notes.or("workload.daily.period", daily.period, Interval(DAY)).0;
        if duration.0 / period.0 >= MOST_PERIODS {
            let message = format!("the run has more than {MOST_PERIODS} periods");
            return Err(Problem::new("workload.daily.period", message, "lengthen the period, or shorten the run"));
        }
        if duration < period.share(1, 2) && given.start.is_none() {
            let message = "The run covers less than half of workload.daily's period, from a start at 0, which by default is its \
                trough. Lengthen workload.duration, shorten the period, or choose the time of day with workload.start.";
            notes.warnings.push(Warning::new(Code::PartOfDay, message.to_owned()));
        }
        let knots = 0..KNOTS_A_PERIOD * (duration.0 / period.0 + 1);
        times.extend(knots.map(|knot| start + period.share(knot, KNOTS_A_PERIOD)));
        wave = (daily.swing.0, notes.time_or("workload.daily.peak", daily.peak, period.share(1, 2)), period);
    }
    let (from, until, height) =
        spike.map_or((end, end, 1.0), |spike| (spike.start.0, spike.start.0 + spike.duration.0, spike.factor.0));
    notes.unused_unless(
        from < end && start < until || spike.is_none(),
        "workload.spike",
        "the spike lies outside the run",
    );
    times.extend([from, until]);
    times.retain(|time| (start..=end).contains(time));
    times.sort_unstable();
    times.dedup();

    let (swing, peak, period) = wave;
    let smooth = |time: Nanos| {
        let phase = std::f64::consts::TAU * (time.secs() - peak.secs()) / period.secs();
        along(curve, time) * (1.0 + swing * phase.cos())
    };
    let product = Curve::new(times.windows(2).flat_map(|ends| {
        let height = if (from..until).contains(&ends[0]) { height } else { 1.0 };
        [ends[0], ends[1]].map(|time| ((time - start).secs(), height * smooth(time)))
    }));
    if product.mean() == 0.0 {
        return Err(Problem::new(
            key,
            "the rate is 0 throughout the run",
            "give the rate a factor above 0 at some time",
        ));
    }
    Ok(Some(product))
}

/// A curve's factor, which is level before its first point and after its last.
fn along(curve: &[(Nanos, f64)], time: Nanos) -> f64 {
    match curve.split_at(curve.partition_point(|point| point.0 <= time)) {
        ([.., from], [to, ..]) => from.1 + (to.1 - from.1) * (time - from.0).secs() / (to.0 - from.0).secs(),
        ([.., only], []) | ([], [only, ..]) => only.1,
        ([], []) => 1.0,
    }
}
