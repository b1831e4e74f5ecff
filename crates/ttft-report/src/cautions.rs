//! The warnings of many points, gathered for a reader.

use indexmap::IndexSet;

use super::labels::describe;
use ttft_study::Point;
use ttft_text::warning::{Code, Warning};

/// A warning that one or more points have.
#[derive(Clone)]
pub struct Caution {
    pub code: Code,
    /// Words that say which points have the warning. They are empty if the scenario has only one point.
    pub place: String,
    pub message: String,
    /// The numbers of the points that have the warning.
    pub points: Vec<usize>,
}

/// One caution for each kind of warning, in the words of the last point that has that warning.
pub fn cautions(points: &[Point]) -> Vec<Caution> {
    let mut kinds: Vec<(Code, Vec<&Point>, &str)> = Vec::new();
    for point in points {
        for warning in &point.warnings {
            // A point can have several warnings with one code, each about a different key.
            let is_repeated = point.warnings.iter().filter(|other| other.code == warning.code).count() > 1;
            match kinds.iter_mut().find(|kind| kind.0 == warning.code && (!is_repeated || kind.2 == warning.message)) {
                Some(kind) => {
                    kind.1.push(point);
                    kind.2 = &warning.message;
                }
                None => kinds.push((warning.code, vec![point], &warning.message)),
            }
        }
    }
    let caution = |(code, found, message): (Code, Vec<&Point>, &str)| {
        let last = describe(&found[found.len() - 1].params);
        let is_alike = found.iter().all(|point| point.warnings().any(|warning| warning.1 == message));
        let place = match found.len() {
            _ if points.len() == 1 => String::new(),
            1 => format!("at {last}"),
            all if all == points.len() && is_alike => "at every point".to_owned(),
            some => format!("at {some} of {} points, such as {last}", points.len()),
        };
        let numbers = (0..points.len()).filter(|&at| points[at].warnings.iter().any(|warning| warning.code == code));
        Caution { code, place, message: message.to_owned(), points: numbers.collect() }
    };
    kinds.into_iter().map(caution).collect()
}

/// One caution for each cause. The caution that says most about the cause is kept, and it names the codes of the others.
/// A caution stays if some point has it without that other one.
pub fn merged(cautions: &[Caution]) -> Vec<Caution> {
    let explains = |one: &Caution, other: &Caution| {
        one.code.explains(other.code) && other.points.iter().all(|point| one.points.binary_search(point).is_ok())
    };
    let merge = |caution: &Caution| {
        let others: IndexSet<&str> =
            cautions.iter().filter(|other| explains(caution, other)).map(|other| other.code.name()).collect();
        let message = match Vec::from_iter(others).join(", ") {
            others if others.is_empty() => caution.message.clone(),
            others => format!("{} Related warnings: {others}.", caution.message),
        };
        Caution { message, ..caution.clone() }
    };
    cautions.iter().filter(|caution| !cautions.iter().any(|other| explains(other, caution))).map(merge).collect()
}

impl From<&Warning> for Caution {
    /// A warning that belongs to no point.
    fn from(warning: &Warning) -> Self {
        Self { code: warning.code, place: String::new(), message: warning.message.clone(), points: Vec::new() }
    }
}
