//! Saving an optimiser. Moments go by parameter path, as Burn's parameter ids are random.

use std::collections::BTreeMap;

use burn::{module::Module, tensor::backend::AutodiffBackend};
use serde::{Deserialize, Serialize};

use super::{AdamW, LossScale, Slot};
use crate::{
    Error, Result, Weights,
    nn::{download, parameters::shapes, upload},
};

pub(crate) const MOMENTS: [&str; 2] = ["mean", "square"];

/// What an [`AdamW`] remembers apart from its moments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OptimizerState {
    pub(crate) steps: BTreeMap<String, u64>,
    pub(crate) loss_scale: Option<LossScale>,
    /// Those of the other models that train beside it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) others: Vec<OptimizerState>,
}

impl<B: AutodiffBackend> AdamW<B> {
    /// The moments, as `mean.PATH` and `square.PATH`, and the rest of the state. Gradients that
    /// have been accumulated since the last update are not included.
    pub fn save<M: Module<B>>(&self, model: &M) -> Result<(Weights, OptimizerState)> {
        let (mut weights, mut steps) = (Weights::default(), BTreeMap::new());
        for ((path, shape), slot) in shapes(model).into_iter().zip(&self.slots) {
            for (name, moment) in MOMENTS.iter().zip(slot.moments.iter().flatten()) {
                weights =
                    weights.with(&format!("{name}.{path}"), &shape, download(moment.clone())?)?;
                steps.insert(path.clone(), slot.steps);
            }
        }
        Ok((weights, OptimizerState { steps, loss_scale: self.loss_scale, others: Vec::new() }))
    }

    /// Goes on from what [`save`](Self::save) gave for the same model, on any backend. The loss
    /// scale is taken over only if both optimisers have one.
    pub fn restore<M: Module<B>>(
        &mut self,
        model: &M,
        moments: &Weights,
        state: &OptimizerState,
        device: &B::Device,
    ) -> Result<()> {
        let slot = |(path, shape): (String, Vec<usize>)| {
            let Some(&steps) = state.steps.get(&path) else { return Ok(Slot::EMPTY) };
            let [mean, square] = MOMENTS.map(|name| match moments.get(&format!("{name}.{path}")) {
                Some((found, values)) if found == shape => {
                    Ok(upload(values.to_vec(), [values.len()], device))
                }
                _ => Err(Error::WeightsMismatch(format!(
                    "the optimiser has no `{name}.{path}` of shape {shape:?}"
                ))),
            });
            Ok(Slot { gradient: None, moments: Some([mean?, square?]), steps })
        };
        self.slots = shapes(model).into_iter().map(slot).collect::<Result<_>>()?;
        self.loss_scale = self.loss_scale.map(|own| state.loss_scale.unwrap_or(own));
        Ok(())
    }
}
