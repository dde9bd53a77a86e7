//! A plan as text.

use std::fmt::Write;

use super::{Operand, Plan, Program, Step, Task};
use crate::ops::{AcrossKind, Counting, WindowKind};

impl Plan {
    /// One line for each step, by stage. `names` are the factors'.
    pub(crate) fn explain(&self, names: &[&str]) -> String {
        let mut text = String::new();
        for (index, stage) in self.stages.iter().enumerate() {
            let split = if stage.across { "across assets" } else { "along time" };
            let _ = writeln!(text, "stage {}, {split}", index + 1);
            for &id in &stage.steps {
                let step = &self.steps[id];
                let _ = write!(text, "  %{id} = {}", describe(step));
                if step.readers.len() > 1 {
                    let _ = write!(text, "  (shared by {})", step.readers.len());
                }
                for (name, _) in
                    names.iter().zip(&self.factors).filter(|(_, r)| Some(**r) == step.result)
                {
                    let _ = write!(text, "  -> {name}");
                }
                text.push('\n');
            }
        }
        text
    }
}

fn describe(step: &Step) -> String {
    let inputs: Vec<String> = step.inputs.iter().map(|input| format!("%{input}")).collect();
    let of = inputs.join(", ");
    let lower = |what: &dyn std::fmt::Debug| format!("{what:?}").to_lowercase();
    match &step.task {
        Task::Column(name) => format!("column {name}"),
        Task::Fused(program) => {
            format!(
                "fused {}",
                formula(program, Operand::Value(program.instructions.len() - 1), &inputs)
            )
        }
        Task::Recurrence(recurrence) => format!("{} of {of}", lower(recurrence)),
        Task::Window(window) => {
            let rows = match window.counting {
                Counting::Bars => "bars",
                Counting::Rows => "rows",
                Counting::Values => "own rows",
                Counting::Days => "days",
            };
            let what = match &window.kind {
                WindowKind::Delay => return format!("{of} delayed by {} {rows}", window.rows - 1),
                WindowKind::Summary(statistic) | WindowKind::Timed(statistic) => lower(statistic),
                WindowKind::Rank(style) => format!("{} rank", lower(&style.ties)),
                other => lower(other),
            };
            format!("{what} of {of} over {} {rows}, {} needed", window.rows, window.min_values)
        }
        Task::Across(across) => {
            let what = match &across.kind {
                AcrossKind::Summary(statistic) => lower(statistic),
                AcrossKind::Rank(style) => format!("{} rank", lower(&style.ties)),
                other => lower(other),
            };
            format!("{what} of {of} within {}", across.group.as_deref().unwrap_or("the market"))
        }
    }
}

fn formula(program: &Program, operand: Operand, inputs: &[String]) -> String {
    match operand {
        Operand::Input(index) => inputs[index].clone(),
        Operand::Constant(index) => format!("{:?}", program.constants[index]),
        Operand::Value(index) => {
            let instruction = program.instructions[index];
            let operands = &instruction.operands[..instruction.arity];
            // A repeated operand is written once, or repeated squaring would double at each level.
            let shown: Vec<String> = (0..operands.len())
                .map(|at| match operands[..at].contains(&operands[at]) {
                    true => "same".to_owned(),
                    false => formula(program, operands[at], inputs),
                })
                .collect();
            format!("{}({})", format!("{:?}", instruction.op).to_lowercase(), shown.join(", "))
        }
    }
}
