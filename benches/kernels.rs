//! Each kernel family on each instruction set that this processor has: `cargo bench --bench kernels`.

use std::time::Duration;

use anydnn::Isa;
use anydnn::memory::{Buffer, DType, MemoryDesc};
use anydnn::primitive::{Algorithm, Conv, Matmul};
use criterion::Criterion;

fn filled(desc: &MemoryDesc) -> Buffer {
    let values: Vec<f32> =
        (0..desc.element_count()).map(|at| (at % 17) as f32 / 16.0 - 0.4).collect();
    Buffer::from_values(desc, &values).unwrap()
}

fn variants() -> impl Iterator<Item = (Isa, DType)> {
    Isa::available().flat_map(|isa| [(isa, DType::F32), (isa, DType::Bf16)])
}

fn convolutions(criterion: &mut Criterion) {
    let dense = Conv::new([8, 128, 28, 28], [128, 128, 3, 3]).padding([1, 1]);
    for (name, conv) in [
        ("headline", Conv::new([96, 960, 7, 7], [960, 1, 3, 3]).groups(960).padding([1, 1])),
        (
            "headline_deconv",
            Conv::transposed([96, 960, 7, 7], [960, 1, 3, 3]).groups(960).padding([1, 1]),
        ),
        ("depthwise_7x7", Conv::new([8, 384, 14, 14], [384, 1, 7, 7]).groups(384).padding([3, 3])),
        ("direct", dense.clone().algorithm(Algorithm::Direct)),
        ("winograd", dense.algorithm(Algorithm::Winograd)),
    ] {
        let mut group = criterion.benchmark_group(name);
        for (isa, dtype) in variants() {
            let plan = conv.forward().dtype(dtype).max_isa(isa).plan().unwrap();
            let [mut src, weights, mut dst] =
                [plan.src_desc(), plan.weights_desc(), plan.dst_desc()].map(filled);
            group.bench_function(format!("forward/{isa}/{dtype}"), |bencher| {
                bencher.iter(|| plan.execute(src.view(), weights.view(), None, dst.view_mut()))
            });

            let plan = conv.backward_weights().dtype(dtype).max_isa(isa).plan().unwrap();
            let mut weights = filled(plan.weights_desc());
            group.bench_function(format!("backward_weights/{isa}/{dtype}"), |bencher| {
                bencher.iter(|| plan.execute(src.view(), dst.view(), weights.view_mut(), None))
            });

            let plan = conv.backward_data().dtype(dtype).max_isa(isa).plan().unwrap();
            let weights = filled(plan.weights_desc());
            group.bench_function(format!("backward_data/{isa}/{dtype}"), |bencher| {
                bencher.iter(|| plan.execute(dst.view(), weights.view(), src.view_mut()))
            });
        }
    }
}

fn products(criterion: &mut Criterion) {
    for [m, k, n] in [[512, 512, 512], [8, 2048, 2048]] {
        for (isa, dtype) in variants() {
            let plan = Matmul::new([m, k], [k, n]).dtype(dtype).max_isa(isa).plan().unwrap();
            let [src, weights, mut dst] =
                [plan.src_desc(), plan.weights_desc(), plan.dst_desc()].map(filled);
            criterion.bench_function(&format!("matmul/{m}x{k}x{n}/{isa}/{dtype}"), |bencher| {
                bencher.iter(|| plan.execute(src.view(), weights.view(), None, dst.view_mut()))
            });
        }
    }
}

/// Every plan is of a new size, so none comes from the cache.
fn planning(criterion: &mut Criterion) {
    for (name, weights, groups) in [
        ("depthwise", [256, 1, 3, 3], 256),
        ("dense", [256, 256, 3, 3], 1),
        ("grouped", [256, 4, 3, 3], 64),
    ] {
        let mut convs = (0..).map(|count| {
            Conv::new([1 + count % 61, 256, 8 + count % 59, 8 + count % 53], weights)
                .groups(groups)
                .padding([1, 1])
        });
        criterion.bench_function(&format!("plan/{name}/forward"), |bencher| {
            bencher.iter(|| convs.next().map(|conv| conv.forward().plan()))
        });
        criterion.bench_function(&format!("plan/{name}/backward_weights"), |bencher| {
            bencher.iter(|| convs.next().map(|conv| conv.backward_weights().plan()))
        });
    }
}

fn main() {
    let quick = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(100));
    let mut criterion = quick.measurement_time(Duration::from_millis(500)).configure_from_args();
    [convolutions, products, planning].into_iter().for_each(|bench| bench(&mut criterion));
    criterion.final_summary();
}
