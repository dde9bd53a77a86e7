use std::collections::{BTreeMap, HashMap};

use quantkiln_data::Panel;

use super::{Plan, Task};

/// The assets of each group, in the panel's order. An asset without a label is in none.
#[derive(Clone, Debug)]
pub(crate) struct Grouping {
    pub members: Vec<Vec<usize>>,
    #[cfg_attr(not(feature = "gpu"), expect(dead_code))]
    pub ungrouped: Vec<usize>,
}

/// A grouping through a panel's rows: each era's first row, from 0, and its groups.
pub(crate) type Eras = [(usize, Grouping)];

/// The groupings that a plan uses; `None` is the whole market.
#[derive(Clone, Debug)]
pub(crate) struct Groups(HashMap<Option<String>, Vec<(usize, Grouping)>>);

impl Groups {
    pub(crate) fn new(plan: &Plan, panel: &Panel) -> Self {
        let mut groupings = HashMap::new();
        for step in &plan.steps {
            if let Task::Across(across) = &step.task {
                groupings.entry(across.group.clone()).or_insert_with(|| eras(&across.group, panel));
            }
        }
        Self(groupings)
    }

    pub(crate) fn get(&self, name: &Option<String>) -> &Eras {
        &self.0[name]
    }
}

fn eras(name: &Option<String>, panel: &Panel) -> Vec<(usize, Grouping)> {
    let Some((name, labels)) = name.as_ref().and_then(|name| Some((name, panel.group(name)?)))
    else {
        return vec![(
            0,
            Grouping { members: vec![(0..panel.assets()).collect()], ungrouped: Vec::new() },
        )];
    };
    let mut labels: Vec<Option<&str>> = labels.iter().map(Option::as_deref).collect();
    let (mut eras, mut first_row) = (Vec::new(), 0);
    for (time, asset, label) in panel.group_moves(name) {
        let row = panel.row_at(time);
        if row == panel.rows() {
            break;
        }
        if row > first_row {
            eras.push((std::mem::replace(&mut first_row, row), grouping(&labels)));
        }
        labels[asset] = Some(label);
    }
    eras.push((first_row, grouping(&labels)));
    eras
}

fn grouping(labels: &[Option<&str>]) -> Grouping {
    let mut by_label: BTreeMap<&Option<&str>, Vec<usize>> = BTreeMap::new();
    for (asset, label) in labels.iter().enumerate() {
        by_label.entry(label).or_default().push(asset);
    }
    let ungrouped = by_label.remove(&None).unwrap_or_default();
    Grouping { members: by_label.into_values().collect(), ungrouped }
}
