//! The warnings of many points, gathered for a reader.

use indexmap::IndexSet;

use super::labels::describe;
use crate::metrics::Code;
use crate::study::Point;

/// A warning that one or more points have.
pub struct Caution {
    pub code: Code,
    /// Words that say which points have the warning. They are empty if the scenario has only one point.
    pub place: String,
    pub message: String,
}

/// One caution for each kind of warning, in the words of the last point that has that warning.
pub fn cautions(points: &[Point]) -> Vec<Caution> {
    let mut kinds: Vec<(Code, Vec<&Point>, &str)> = Vec::new();
    for point in points {
        for warning in &point.summary.warnings {
            // A point can have several warnings with one code, each about a different key.
            let is_repeated = point.summary.warnings.iter().filter(|other| other.code == warning.code).count() > 1;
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
        Caution { code, place, message: message.to_owned() }
    };
    kinds.into_iter().map(caution).collect()
}

/// One caution for each cause. The caution that says most about the cause is kept, and it names the codes of the others.
pub fn merged(cautions: &[Caution]) -> Vec<Caution> {
    let is_explained = |caution: &&Caution| cautions.iter().any(|other| other.code.explains(caution.code));
    let merge = |&Caution { code, ref place, ref message }: &Caution| {
        let others: IndexSet<&str> =
            cautions.iter().filter(|other| code.explains(other.code)).map(|other| other.code.name()).collect();
        let message = match Vec::from_iter(others).join(", ") {
            others if others.is_empty() => message.clone(),
            others => format!("{message} Related warnings: {others}."),
        };
        Caution { code, place: place.clone(), message }
    };
    cautions.iter().filter(|caution| !is_explained(caution)).map(merge).collect()
}
