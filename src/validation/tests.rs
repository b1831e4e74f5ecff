use super::measurement::GROUPS;
use super::*;
use crate::presets::{CALIBRATION, COVERAGE};

fn points() -> Vec<Measurement> {
    measurements(Path::new(env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// The limits are the project's targets for the median error, in percent.
#[test]
fn accuracy_has_not_slipped_and_is_ahead_of_the_peers() {
    let targets = [[5.0, 12.0, 4.0, 4.0], [10.0, 15.0, 4.5, 4.0], [10.0, 15.0, 4.0, 4.0], [10.0, 16.0, 5.0, 5.0]];
    let points = points();
    let predicted = predict(&points, &for_all(&points, &CALIBRATION)).unwrap();
    for (group, targets) in GROUPS.into_iter().zip(targets) {
        let medians = score::spread(points.iter().zip(&predicted).filter(|(point, _)| point.group == group))
            .map(|[median, _]| median);
        assert!(medians.iter().zip(targets).all(|(&median, target)| median <= target), "{group}: {medians:?}");
    }
    let [_, _, [tpot, _], [e2e, _]] =
        score::spread(points.iter().zip(&predicted).filter(|(point, _)| point.has_prefill_pool()));
    assert!(tpot <= 12.0 && e2e <= 12.0, "two pools: {tpot} and {e2e}");
    let [_, _, [steps, _], _] = score::spread(points.iter().zip(&predicted).filter(|(point, _)| point.step.is_some()));
    assert!(steps <= 20.0, "wide expert parallelism: {steps}");
    for (peer, figure) in [
        ("BLIS", "ttft_mean"),
        ("BLIS", "ttft_p99"),
        ("BLIS", "e2e_mean"),
        ("AIConfigurator", "ttft_mean"),
        ("AIConfigurator", "tpot_mean"),
    ] {
        let (count, [ours, theirs]) = score::beside(peer, figure, points.iter().zip(&predicted));
        assert!(count > 0 && ours < theirs, "{peer}, {figure}: {ours} against {theirs}");
    }
    assert_eq!(
        COVERAGE.fields.iter().map(|field| field.measurements).sum::<usize>(),
        points.iter().filter(|point| point.step.is_none()).count(),
        "run the validate example"
    );
}

/// Measurements are made up from known constants, and the fit starts from others.
#[test]
fn the_fit_finds_constants_that_it_was_not_given() {
    let mut points: Vec<Measurement> = points()
        .into_iter()
        .filter(|point| point.series.starts_with("imax2510-llama70b-h") && point.id.ends_with("c8"))
        .collect();
    for point in &mut points {
        point.measured_ms = point.predict(&CALIBRATION).unwrap();
    }
    let mut start = CALIBRATION.clone();
    for name in ["bandwidth", "gemm"] {
        *start.0.get_mut(name).unwrap().get_mut("base").unwrap() *= 0.6;
    }
    let worst = |calibration| {
        score::spread(points.iter().zip(&predict(&points, &for_all(&points, calibration)).unwrap()))
            .map(|[_, p90]| p90)
            .into_iter()
            .fold(0.0, f64::max)
    };
    let all: Vec<usize> = (0..points.len()).collect();
    let fitted = Slopes::measure(&points, &start).unwrap().descend(&points, &all, &start, STEPS).unwrap();
    assert!(worst(&start) > 40.0 && worst(&fitted) < 8.0, "{} before, {} after", worst(&start), worst(&fitted));
}

#[test]
fn every_factor_is_made_of_tags_that_some_measurement_has() {
    let tags: Vec<Vec<String>> = points().iter().flat_map(|point| point.tags(&CALIBRATION).unwrap()).collect();
    for (name, factor) in
        CALIBRATION.0.iter().flat_map(|(name, factors)| factors.keys().map(move |factor| (name, factor)))
    {
        assert!(
            factor == "multi_node" || tags.iter().any(|tags| Calibration::applies(factor, tags)),
            "{name}.{factor}"
        );
    }
}
