//! Putting a hand-written kernel and its gradient into Burn's graph as one operation.

use std::{fmt::Debug, marker::PhantomData, sync::Arc};

use burn::{
    backend::{
        Autodiff,
        autodiff::{
            checkpoint::{base::Checkpointer, strategy::NoCheckpointing},
            grads::Gradients,
            ops::{Backward, Ops, OpsKind},
        },
    },
    prelude::*,
    tensor::{TensorPrimitive, ops::FloatTensor},
};

use super::{Flex, FlexTensor};
use crate::{
    backend::{downcast, upcast},
    tensor::wrap,
};

/// A kernel on contiguous f32 tensors.
pub trait Operation: Debug + Send + Sync + 'static {
    /// What the backward pass needs.
    type Kept: Debug + Send + Sync + 'static;

    fn forward(&self, operands: &[FlexTensor]) -> (FlexTensor, Self::Kept);

    /// Each operand's gradient. The first's may be left out if it is not wanted.
    fn backward(
        &self,
        kept: &Self::Kept,
        incoming: FlexTensor,
        first_wanted: bool,
    ) -> Vec<Option<FlexTensor>>;
}

/// Only for a backend that [`is_cpu`](crate::backend::is_cpu).
pub fn apply<B: Backend, O: Operation, const N: usize, const D: usize>(
    operation: O,
    operands: [TensorPrimitive<B>; N],
) -> Tensor<B, D> {
    let operands: [FloatTensor<Autodiff<Flex>>; N] =
        match downcast::<_, [FlexTensor; N]>(operands.map(TensorPrimitive::tensor)) {
            Ok(plain) => {
                return wrap(upcast(
                    operation.forward(&plain.map(|operand| operand.to_contiguous())).0,
                ));
            }
            Err(tracked) => upcast(tracked),
        };
    let (output, kept) =
        operation.forward(&operands.each_ref().map(|operand| operand.primitive.to_contiguous()));
    let nodes = operands.each_ref().map(|operand| operand.node.clone());
    let prepared =
        <Reverse<O> as Backward<Flex, N>>::prepare::<NoCheckpointing>(Reverse(PhantomData), nodes);
    wrap(upcast(match prepared.compute_bound().stateful() {
        OpsKind::Tracked(step) => step.finish(Arc::new((operation, kept)), output),
        OpsKind::UnTracked(step) => step.finish(output),
    }))
}

#[derive(Debug)]
struct Reverse<O>(PhantomData<O>);

impl<O: Operation, const N: usize> Backward<Flex, N> for Reverse<O> {
    type State = Arc<(O, O::Kept)>;

    fn backward(self, ops: Ops<Self::State, N>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let ((operation, kept), incoming) =
            (&*ops.state, gradients.consume::<Flex>(&ops.node).to_contiguous());
        for (parent, gradient) in
            ops.parents.iter().zip(operation.backward(kept, incoming, ops.parents[0].is_some()))
        {
            if let (Some(parent), Some(gradient)) = (parent, gradient) {
                gradients.register::<Flex>(parent.id, gradient);
            }
        }
    }
}
