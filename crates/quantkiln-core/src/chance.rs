//! The distributions that tell a result from luck.

use std::f64::consts::{FRAC_2_PI, SQRT_2};

/// A normal statistic within this of zero arises by chance 19 times in 20.
pub const CHANCE: f64 = 1.96;

/// The share of a standard normal below `z`.
pub fn normal_cdf(z: f64) -> f64 {
    libm::erfc(-z / SQRT_2) / 2.0
}

/// Its inverse, from -10 to 10.
pub fn normal_quantile(share: f64) -> f64 {
    let halve = |(low, high): (f64, f64), _| match low.midpoint(high) {
        middle if normal_cdf(middle) < share => (middle, high),
        middle => (low, middle),
    };
    (0..60).fold((-10.0, 10.0), halve).0
}

/// The normal statistic that is as rare as Student's `t` with so many degrees of freedom, up to 8.
pub fn t_as_normal(t: f64, freedom: usize) -> f64 {
    // The finite series of Abramowitz and Stegun, 26.7.3 and 26.7.4.
    let angle = (t.abs() / (freedom as f64).sqrt()).atan();
    let (odd, (sin, cos)) = (freedom % 2, angle.sin_cos());
    let (mut term, mut sum) = (if odd == 1 { cos } else { 1.0 }, 0.0);
    for power in (odd..freedom.saturating_sub(1)).step_by(2) {
        sum += term;
        term *= cos * cos * (power + 1) as f64 / (power + 2) as f64;
    }
    let within = if odd == 1 { FRAC_2_PI * (angle + sin * sum) } else { sin * sum };
    normal_quantile((1.0 - within) / 2.0).max(-8.0).abs().copysign(t)
}

#[cfg(test)]
mod tests {
    #[test]
    fn tabled_critical_values_of_t_are_those_of_the_normal() {
        for (freedom, t) in [(1, 12.7062), (2, 4.3027), (3, 3.1824), (6, 2.4469), (31, 2.0395)] {
            assert!((super::t_as_normal(-t, freedom) + 1.95996).abs() < 1e-4, "{freedom}");
        }
        assert_eq!(super::t_as_normal(1e9, 40), 8.0);
    }
}
