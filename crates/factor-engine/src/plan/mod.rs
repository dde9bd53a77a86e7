//! From the graph to the steps that every executor runs.

mod accuracy;
mod explain;
mod fuse;
mod graph;
mod groups;
mod presence;
mod stages;

use std::collections::BTreeSet;

#[cfg(feature = "gpu")]
pub(crate) use fuse::Instruction;
pub(crate) use fuse::{Operand, Program};
pub(crate) use graph::{Graph, NodeId, Op};
pub(crate) use groups::{Eras, Grouping, Groups};
pub(crate) use presence::Blank;
pub(crate) use stages::Stage;

use crate::{
    ops::{
        Across, AcrossKind, Counting, CustomFunction, Elementwise, Recurrence, Statistic, Window,
        WindowKind,
    },
    timeline::Axis,
};

pub(crate) type StepId = usize;

#[derive(Clone, Debug)]
pub(crate) enum Task {
    Column(String),
    Fused(Program),
    Window(Window),
    Recurrence(Recurrence),
    Across(Across),
}

/// One pass over the data, which yields one value for each row and asset.
#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub task: Task,
    pub inputs: Vec<StepId>,
    /// The steps that read this one.
    pub readers: Vec<StepId>,
    /// Its place among the plan's results, if it is one.
    pub result: Option<usize>,
}

#[derive(Clone)]
pub(crate) struct Plan {
    /// Each step comes after its inputs, and each factor's steps are close together.
    pub steps: Vec<Step>,
    /// The distinct steps whose values are returned. None is a column.
    pub results: Vec<StepId>,
    /// For each factor, its place in `results`.
    pub factors: Vec<usize>,
    pub stages: Vec<Stage>,
    pub functions: Vec<CustomFunction>,
}

impl Plan {
    pub(crate) fn new(graph: &Graph, roots: &[NodeId], functions: Vec<CustomFunction>) -> Self {
        let (mut steps, factor_steps) = fuse::steps(graph, roots);
        for id in 0..steps.len() {
            for input in steps[id].inputs.clone() {
                if steps[input].readers.last() != Some(&id) {
                    steps[input].readers.push(id);
                }
            }
        }
        let mut results = Vec::new();
        let factors = factor_steps.into_iter().map(|id| {
            *steps[id].result.get_or_insert_with(|| {
                results.push(id);
                results.len() - 1
            })
        });
        let factors = factors.collect();
        Self { stages: stages::stages(&steps), steps, results, factors, functions }
    }

    /// The same steps for a panel with no closed markets, whose rows are every asset's bars.
    pub(crate) fn on_full_calendar(&self) -> Self {
        let mut plan = self.clone();
        for step in &mut plan.steps {
            if let Task::Window(Window { counting: counting @ Counting::Bars, .. }) = &mut step.task
            {
                *counting = Counting::Rows;
            }
        }
        plan
    }

    /// The axes that its windows run along.
    pub(crate) fn axes(&self) -> impl Iterator<Item = Axis> {
        Axis::ALL.into_iter().filter(|&axis| {
            let is_along =
                |step: &Step| matches!(step.task, Task::Window(w) if w.axis() == Some(axis));
            self.steps.iter().any(is_along)
        })
    }

    pub(crate) fn columns(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().filter_map(|step| match &step.task {
            Task::Column(name) => Some(name.as_str()),
            _ => None,
        })
    }

    pub(crate) fn groupings(&self) -> BTreeSet<&str> {
        let names = self.steps.iter().filter_map(|step| match &step.task {
            Task::Across(across) => across.group.as_deref(),
            _ => None,
        });
        names.collect()
    }

    pub(crate) fn has_custom_function(&self) -> bool {
        let is_custom =
            |task: &Task| matches!(task, Task::Window(Window { kind: WindowKind::Custom(_), .. }));
        self.steps.iter().any(|step| is_custom(&step.task))
    }

    /// The work for one row and asset, in units of about one simple elementwise pass.
    pub(crate) fn cost(&self) -> f64 {
        self.steps.iter().map(Step::cost).sum()
    }
}

impl Step {
    /// Whether its values have lost the bits that a rank ignores.
    pub(crate) fn is_coarse(&self) -> bool {
        let Task::Fused(program) = &self.task else { return false };
        program.instructions.last().is_some_and(|last| last.op == Elementwise::Coarse)
    }

    pub(crate) fn cost(&self) -> f64 {
        match &self.task {
            Task::Column(_) => 2.0,
            Task::Fused(program) => program.instructions.len() as f64,
            Task::Recurrence(_) => 4.0,
            Task::Window(window) => match window.kind {
                WindowKind::Delay => 1.0,
                WindowKind::Summary(
                    Statistic::Sum | Statistic::Mean | Statistic::Min | Statistic::Max,
                ) => 4.0,
                WindowKind::Summary(_) | WindowKind::Timed(_) => 12.0,
                WindowKind::Custom(_) => 8.0 * window.rows as f64,
                _ => 2.0 + window.rows as f64,
            },
            Task::Across(across) if matches!(across.kind, AcrossKind::Summary(_)) => 20.0,
            Task::Across(_) => 60.0,
        }
    }
}
