use super::*;
use ttft_presets::{CALIBRATION, COVERAGE};

fn priors() -> Priors {
    read_toml(&root().join(PRIORS)).unwrap()
}

/// The limits are the project's targets for the median error in TTFT and in token time, in percent. Where a target is
/// missed, as `docs/accuracy.md` says, the limit only keeps the error from growing. The longest runs are left out.
#[test]
fn accuracy_has_not_slipped_and_is_ahead_of_the_peers() {
    let limits = [
        ("dense-open-loop", [6.0, 4.0]),
        ("dense-closed-loop", [11.0, 5.5]),
        ("moe", [12.0, 5.0]),
        ("deepseek-r1", [14.0, 6.0]),
        ("new-models", [20.0, 10.0]),
        ("other-deployments", [18.0, 12.0]),
        ("wide-ep", [0.0, 20.0]),
    ];
    let (mut points, _traces) = measurements(root()).unwrap();
    points.retain(|point| limits.iter().any(|(group, _)| point.group == *group));
    let predicted = predict(&points, &for_all(&points, &CALIBRATION)).unwrap();
    for (group, limits) in limits {
        let errors = score::spread(points.iter().zip(&predicted).filter(|(point, _)| point.group == group));
        let medians = [score::TTFT, score::TPOT].map(|metric| errors[metric][0].max(0.0));
        assert!(medians[0] <= limits[0] && medians[1] <= limits[1], "{group}: {medians:?}");
    }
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
}

/// Measurements are made up from known constants, and the fit starts from others.
#[test]
fn the_fit_finds_constants_that_it_was_not_given() {
    let (mut points, _traces) = measurements(root()).unwrap();
    points.retain(|point| point.series.starts_with("imax2510-llama70b-h") && point.id.ends_with("c8"));
    for point in &mut points {
        point.measured_ms = point.predict(&CALIBRATION).unwrap();
    }
    let mut start = CALIBRATION.clone();
    for name in ["bandwidth", "gemm"] {
        *start.0.get_mut(name).unwrap().get_mut("base").unwrap() *= 0.6;
    }
    let worst = |calibration| {
        let predicted = predict(&points, &for_all(&points, calibration)).unwrap();
        score::spread(points.iter().zip(&predicted)).map(|[median, _]| median).into_iter().fold(0.0, f64::max)
    };
    let linear = Linearization::measure(&points, &priors(), &start).unwrap();
    let fitted = linear.improve().unwrap();
    assert!(worst(&start) > 25.0 && worst(&fitted) < 8.0, "{} before, {} after", worst(&start), worst(&fitted));

    // Without their only laboratory, nothing but the priors is left.
    let unseen = linear.without("inferencex").unwrap();
    for (name, factors) in &priors().0 {
        for (factor, [prior, _]) in factors {
            assert!((unseen.0[name][factor] / prior - 1.0).abs() < 1e-9, "{name}.{factor}");
        }
    }
}

#[test]
fn every_factor_has_a_prior_and_a_measurement() {
    let (points, _traces) = measurements(root()).unwrap();
    let whole = points.iter().filter(|point| point.step.is_none()).count();
    assert_eq!(COVERAGE.tiers.values().map(|tier| tier.runs).sum::<usize>(), whole, "run the validate example");
    let fitted = points.iter().filter(|point| !point.is_ladder());
    let (tags, priors) = (Vec::from_iter(fitted.flat_map(|point| point.tags(&CALIBRATION).unwrap())), priors());
    for (name, factors) in &CALIBRATION.0 {
        for factor in factors.keys() {
            let is_set = priors.0[name][factor][1] == 0.0;
            assert!(is_set || tags.iter().any(|tags| Calibration::applies(factor, tags)), "{name}.{factor}");
        }
    }
}

#[test]
fn a_laboratory_weighs_as_the_square_root_of_its_runs() {
    // Four runs weigh 2 together, and one run weighs 1. Five runs have a total weight of 5.
    let weights = score::weights(["large", "large", "large", "large", "small"].into_iter());
    assert!((weights[0] - 5.0 / 6.0).abs() < 1e-9 && (weights[4] - 5.0 / 3.0).abs() < 1e-9);
}
