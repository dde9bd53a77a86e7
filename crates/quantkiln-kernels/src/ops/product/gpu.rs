//! Our own kernel, cubek's for tensor cores, and the rules that choose between them.

use burn::tensor::DType;
use burn_cubecl::{
    CubeRuntime,
    kernel::matmul::{MatmulStrategy, init_matmul_output, matmul},
    ops::numeric::empty_device_contiguous_dtype,
    tensor::CubeTensor,
};
use cubecl::{
    features::{MmaConfig, Plane, Tma},
    prelude::*,
    server::Handle,
};
use cubek::{
    matmul::{
        components::tile::TileMatmulKind,
        definition::{MatmulElems, MatmulGlobalElems},
        launch::{Strategy, launch_ref},
        routines::{BlueprintStrategy::Inferred, ordered_double_buffering::OrderedSelectionArgs},
    },
    std::InputBinding,
};

use super::{DEPTH, TILE, Tiled, View};
use crate::{
    Precision,
    program::{Low, Output, Product, Spec, declare::storage, portable},
};

type Four = Vector<f32, Const<4>>;

/// Threads along each side of a tile. Each computes four rows by four columns.
const SIDE: usize = TILE / 4;
/// One more than is used, so that threads along the depth write to different banks.
const PITCH: usize = SIDE + 1;
/// A product with fewer tiles leaves a card idle, so a deep one is cut into parts.
const ENOUGH_TILES: usize = 256;
const LEAST_DEPTH_A_PART: usize = 256;

/// Copies a tile's rows of the left matrix, or columns of the right, from the depth `from` on.
#[cube]
fn stage(
    matrix: &Array<Low>,
    shared: &mut SharedMemory<Four>,
    offset: usize,
    first: usize,
    count: usize,
    stride: usize,
    from: usize,
    end: usize,
    depth_stride: usize,
) {
    // Neighbouring threads read neighbouring values, whichever way the matrix lies.
    let (near, far) = (UNIT_POS_X as usize % SIDE, UNIT_POS_X as usize / SIDE);
    let (depth, group) = (select(stride == 1, far, near), select(stride == 1, near, far));
    let mut values = Four::new(0.0);
    #[unroll]
    for index in 0..4usize {
        let at = first + 4 * group + index;
        if at < count && from + depth < end {
            values[index] =
                f32::cast_from(matrix[offset + at * stride + (from + depth) * depth_stride]);
        }
    }
    shared[depth * PITCH + group] = values;
}

#[cube]
pub fn multiply(
    left: &Array<Low>,
    right: &Array<Low>,
    out: &mut Array<Output>,
    m: usize,
    n: usize,
    k: usize,
    a_part: usize,
    left_offset: usize,
    left_row: usize,
    left_depth: usize,
    right_offset: usize,
    right_column: usize,
    right_depth: usize,
    offset: usize,
    adds: u32,
) {
    let (top, leftmost) = (CUBE_POS_Y as usize * TILE, CUBE_POS_X as usize * TILE);
    let (across, down) = (UNIT_POS_X as usize % SIDE, UNIT_POS_X as usize / SIDE);
    let start = CUBE_POS_Z as usize * a_part;
    let end = select(start + a_part < k, start + a_part, k);
    let mut rows = SharedMemory::<Four>::new(DEPTH * PITCH);
    let mut columns = SharedMemory::<Four>::new(DEPTH * PITCH);
    let mut sums = Array::<Four>::new(4usize);
    #[unroll]
    for row in 0..4usize {
        sums[row] = Four::new(0.0);
    }
    for from in range_stepped(start, end, DEPTH) {
        stage(left, &mut rows, left_offset, top, m, left_row, from, end, left_depth);
        stage(right, &mut columns, right_offset, leftmost, n, right_column, from, end, right_depth);
        sync_cube();
        #[unroll]
        for depth in 0..DEPTH {
            let (of_rows, of_columns) =
                (rows[depth * PITCH + down], columns[depth * PITCH + across]);
            #[unroll]
            for row in 0..4usize {
                sums[row] += of_columns * Four::new(of_rows[row]);
            }
        }
        sync_cube();
    }
    #[unroll]
    for index in 0..16usize {
        let (row, column) = (top + 4 * down + index / 4, leftmost + 4 * across + index % 4);
        if row < m && column < n {
            let at = offset + (CUBE_POS_Z as usize * m + row) * n + column;
            let of_row = sums[index / 4];
            let mut value = of_row[index % 4];
            if adds != 0 {
                value += f32::cast_from(out[at]);
            }
            out[at] = Output::cast_from(value);
        }
    }
}

/// They are not used for f32, which they would round to TF32.
pub(crate) fn has_tensor_cores<R: Runtime>(client: &ComputeClient<R>, low: Precision) -> bool {
    let matmul = &client.features().matmul;
    low != Precision::F32 && matmul.mma.iter().chain(&matmul.cmma).any(|tile| takes(tile, low))
}

/// What CubeCL writes for AMD's matrix cores does not compile for every card, format and release of
/// ROCm. A program finds that out and goes on without them, which a single product cannot.
fn needs_self_check<R: Runtime>(client: &ComputeClient<R>) -> bool {
    R::name(client) == "hip"
}

fn takes(tile: &MmaConfig, low: Precision) -> bool {
    [tile.a_type, tile.b_type, tile.cd_type] == [low, low, Precision::F32].map(storage)
}

/// The fastest of cubek's routines on an H200, with and without TMA, and one for AMD.
fn strategy<R: Runtime>(client: &ComputeClient<R>, low: Precision) -> Strategy {
    let ordered = |tile_matmul| {
        let (partition_k, row_count, rows_per_plane) = (Some(2), Some(8), Some(2));
        Inferred(OrderedSelectionArgs { partition_k, row_count, rows_per_plane, tile_matmul })
    };
    let features = client.features();
    if !features.plane.contains(Plane::Sync) {
        // The ordered routines wait within a plane, which CubeCL cannot write for HIP.
        Strategy::DoubleCyclicCmma(Default::default())
    } else if features.matmul.ldmatrix.is_empty()
        || !features.matmul.mma.iter().any(|tile| takes(tile, low))
    {
        // CubeCL claims tiles for a V100 that only the cards with `ldmatrix` have.
        Strategy::OrderedDoubleCmma(ordered(TileMatmulKind::Cmma))
    } else if features.tma.contains(Tma::Base) {
        Strategy::SpecializedTmaMma(Inferred(().into()))
    } else {
        Strategy::OrderedDoubleMma(ordered(TileMatmulKind::Mma))
    }
}

/// Launches a program's product. False if cubek has no kernel for it on this card.
#[allow(unsafe_code, reason = "cubek takes its operands as raw parts")]
pub(crate) fn on_tensor_cores<R: Runtime>(
    client: &ComputeClient<R>,
    product: &Product,
    [left, right, out]: [Handle; 3],
    parts: usize,
) -> bool {
    let ([m, n, k], [left_turned, right_turned]) = (product.sizes, product.transposed);
    // Parts are a batch only if they lie one after another.
    assert!(parts == 1 || (k.is_multiple_of(parts) && left_turned && !right_turned));
    let view = |handle, rows: usize, columns: usize, transposed| {
        let strides =
            if transposed { [rows * columns, 1, rows] } else { [rows * columns, columns, 1] };
        // SAFETY: whoever made the step sized its buffers for these shapes.
        unsafe {
            TensorBinding::<R>::from_raw_parts(
                handle,
                strides.into(),
                [parts, rows, columns].into(),
            )
        }
    };
    let low = storage(product.precision);
    let types = MatmulGlobalElems { lhs: low, rhs: low, out: storage(product.result()) };
    let launched = launch_ref(
        &strategy(client, product.precision),
        client,
        InputBinding::new(view(left, m, k / parts, left_turned), low),
        InputBinding::new(view(right, k / parts, n, right_turned), low),
        view(out, m, n, false),
        &mut MatmulElems::from_globals(&types),
    );
    launched.is_ok()
}

/// Two tensors' product by our own kernel, as `[parts, m, n]` in f32. It gives them back if they
/// are better left to cubek: batches, and large matrices for tensor cores.
pub(crate) fn partial_products<R: CubeRuntime>(
    left: CubeTensor<R>,
    right: CubeTensor<R>,
) -> Result<CubeTensor<R>, Box<[CubeTensor<R>; 2]>> {
    let low = [Precision::F32, Precision::F16, Precision::Bf16]
        .into_iter()
        .find(|&low| [left.dtype, right.dtype] == [crate::dtype(low); 2]);
    let (Some(low), &[m, k], &[_, n]) = (low, &left.meta.shape()[..], &right.meta.shape()[..])
    else {
        return Err(Box::new([left, right]));
    };
    let (client, sizes) = (&left.client, [m, n, k]);
    let fits = !sizes.contains(&0) && m.max(n) <= TILE * usize::from(u16::MAX);
    let has_tensor_cores = has_tensor_cores(client, low) && !needs_self_check(client);
    if !fits || (has_tensor_cores && sizes.iter().all(|&size| size >= TILE)) {
        return Err(Box::new([left, right]));
    }
    let tiles = m.div_ceil(TILE) * n.div_ceil(TILE);
    let parts = (ENOUGH_TILES / tiles).min(k / LEAST_DEPTH_A_PART).max(1);
    let (shape, device) = ([parts, m, n].into(), left.device.clone());
    let out = empty_device_contiguous_dtype(client.clone(), device, shape, DType::F32);
    let buffers = [&left, &right, &out].map(|tensor| portable::buffer(tensor.handle.clone()));
    let view = |buffer, tensor: &CubeTensor<R>| View {
        buffer,
        offset: 0,
        strides: [0, 1].map(|axis| tensor.meta.strides()[axis]),
    };
    let tiled = Tiled { left: view(&buffers[0], &left), right: view(&buffers[1], &right), sizes };
    let spec = Spec { output: Precision::F32, ..Spec::of(low) };
    portable::enqueue(client, &tiled.step(spec, &buffers[2], 0, parts, false), false);
    Ok(out)
}

/// With the routine that cubek takes when nothing is timed.
pub(crate) fn by_cubek<R: CubeRuntime>([left, right]: [CubeTensor<R>; 2]) -> CubeTensor<R> {
    let dtype = left.dtype;
    if !needs_self_check(&left.client) {
        let product = matmul(left, right, None, MatmulStrategy::Cube, dtype);
        return product.expect("it falls back to plain threads");
    }
    let (out, kind) = (init_matmul_output(&left, &right, dtype), dtype.into());
    let [left, right] = [left, right].map(|tensor| InputBinding::new(tensor.binding(), kind));
    let mut types =
        MatmulElems::from_globals(&MatmulGlobalElems { lhs: kind, rhs: kind, out: kind });
    let strategy = Strategy::SimpleUnit(Default::default());
    launch_ref(&strategy, &out.client, left, right, out.clone().binding(), &mut types)
        .expect("plain threads take any shape");
    out
}
