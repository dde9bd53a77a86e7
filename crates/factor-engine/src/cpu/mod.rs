//! The CPU executor. Wide panels put one asset in each SIMD lane; narrow ones, down to a single
//! asset, put one stretch of time in each. Both give the same bits, for any number of threads.

mod buffer;
pub(crate) mod kernels;
mod narrow;
mod rows;
mod simd;
mod spares;
mod tile;
mod wide;

use std::sync::OnceLock;

pub(crate) use buffer::Buffer;
use kernels::{Strips, packed};
use quantkiln_data::Panel;
pub(crate) use rows::across_row_major;
pub(crate) use simd::{Element, Kernel, Level, MOST_LANES, Vector};

use crate::{
    Result,
    ops::{Counting, Window},
    plan::{Groups, Plan},
    timeline::{Axis, Timeline},
};

/// Below this much work, in the units of [`Plan::cost`], waking other threads costs more than it saves.
const WORK_FOR_THREADS: f64 = 1e6;

pub(crate) struct Job<'a> {
    pub plan: &'a Plan,
    /// Has every column and grouping that the plan needs.
    pub panel: &'a Panel,
    pub groups: Groups,
    pub level: Level,
    pub threads: usize,
    /// By axis and by a strip's first asset. None is needed where the strip has every bar.
    timelines: [Vec<OnceLock<Option<Timeline>>>; 3],
}

impl<'a> Job<'a> {
    pub(crate) fn new(plan: &'a Plan, panel: &'a Panel, level: Level, most_threads: usize) -> Self {
        let work = plan.cost() * (panel.rows() * panel.assets()) as f64;
        let threads = if work < WORK_FOR_THREADS { 1 } else { most_threads };
        let mut timelines: [Vec<_>; 3] = Default::default();
        plan.axes()
            .for_each(|axis| timelines[axis as usize].resize_with(panel.assets(), OnceLock::new));
        Self { plan, panel, groups: Groups::new(plan, panel), level, threads, timelines }
    }

    /// Has `run` compute a window for the `lanes` assets from `first` on, along whatever it counts.
    /// `steps` are its two inputs and itself, if their moved values may be used again.
    fn count_along<T: Element>(
        &self,
        window: Window,
        (first, lanes): (usize, usize),
        steps: Option<[usize; 3]>,
        strips: Strips<T>,
        scratch: &mut packed::Packed<T>,
        run: impl FnOnce(Strips<T>),
    ) {
        if window.counting == Counting::Values {
            let timeline = packed::of_values(window, lanes, strips.x, strips.y);
            return scratch.along((&timeline, false), strips, [None; 3], run);
        }
        let timeline = window.axis().and_then(|axis| {
            let has_all =
                |row| self.panel.calendar().row(row)[first..].iter().take(lanes).all(|&bar| bar);
            let is_needed = || axis != Axis::Bars || !(0..self.panel.rows()).all(has_all);
            let make =
                || is_needed().then(|| Timeline::new(self.panel, first..first + lanes, axis));
            self.timelines[axis as usize][first].get_or_init(make).as_ref()
        });
        let Some(timeline) = timeline else { return run(strips) };
        let steps = steps.filter(|_| window.axis() == Some(Axis::Bars));
        let keys = steps.map_or([None; 3], |steps| steps.map(|step| Some((step, first))));
        scratch.along((timeline, window.axis() == Some(Axis::Days)), strips, keys, run);
    }

    fn cells(&self) -> usize {
        self.panel.rows() * self.panel.assets()
    }

    fn column(&self, name: &str) -> &'a [f64] {
        self.panel.column(name).expect("the engine checked the columns")
    }

    fn is_narrow<T>(&self) -> bool {
        self.panel.assets() < self.level.lanes::<T>()
    }

    /// The plan's results, row by row.
    pub(crate) fn run<T: Element>(&self) -> Result<Vec<Buffer<T>>> {
        if self.cells() == 0 {
            Ok(self.plan.results.iter().map(|_| Buffer::default()).collect())
        } else if self.is_narrow::<T>() {
            narrow::run(self)
        } else {
            wide::run(self)
        }
    }

    /// The bytes of the results and of the intermediate values, at the most.
    pub(crate) fn memory<T: Element>(&self) -> usize {
        let values = match self.cells() {
            0 => 0,
            _ if self.is_narrow::<T>() => narrow::peak_values(self),
            _ => wide::peak_values::<T>(self),
        };
        let places = self.plan.axes().map(|axis| axis.rows(self.panel) + self.panel.rows());
        let timelines = places.sum::<usize>() * self.panel.assets() * size_of::<u32>();
        values.saturating_mul(size_of::<T>()).saturating_add(timelines)
    }
}

#[cfg(test)]
mod tests {
    use quantkiln_data::Simulator;

    use super::*;
    use crate::{Device, Dtype, Engine, FactorSet};

    #[test]
    fn every_instruction_set_gives_the_same_bits() {
        for (rows, assets) in [(300, 1), (70, 19)] {
            let panel = Simulator::new(rows, assets).generate().unwrap();
            let set = FactorSet::named("alpha101").and_then(|set| set.with_named("alpha158"));
            let set = set.unwrap().with_stand_ins(&panel).unwrap();
            for dtype in [Dtype::F32, Dtype::F64] {
                let bits_at = |level| {
                    let mut engine = Engine::new(Device::Cpu).unwrap().with_dtype(dtype);
                    engine.level = level;
                    let factors = engine.run(&set, &panel).unwrap();
                    let values =
                        set.names().flat_map(|name| factors.values(name).unwrap().into_owned());
                    values.map(|v| (!v.is_nan()).then(|| v.to_bits())).collect::<Vec<_>>()
                };
                let plain = bits_at(Level::Scalar);
                assert!(
                    Level::available().all(|level| bits_at(level) == plain),
                    "{assets} {dtype}"
                );
            }
        }
    }
}
