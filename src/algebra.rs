//! The little linear algebra that fits need.

pub fn dot(one: &[f64], other: &[f64]) -> f64 {
    one.iter().zip(other).map(|(one, other)| one * other).sum()
}

/// Gauss–Jordan elimination of rows that end with their right-hand side.
/// The matrix is positive definite, so it needs no pivoting.
pub fn solve(mut system: Vec<Vec<f64>>) -> Vec<f64> {
    for pivot in 0..system.len() {
        let unit: Vec<f64> = system[pivot].iter().map(|entry| entry / system[pivot][pivot]).collect();
        for row in &mut system {
            let times = row[pivot];
            row.iter_mut().zip(&unit).for_each(|(entry, unit)| *entry -= times * unit);
        }
        system[pivot] = unit;
    }
    system.iter().map(|row| row[row.len() - 1]).collect()
}
