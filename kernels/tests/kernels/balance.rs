//! Small layers and weight gradients are cut into enough tasks for a large machine. Tasks are even
//! parts of their problem, and a kernel asks for no more workers than it has tasks.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anydnn_kernels::conv::{
    Algorithm, Axis, DATA_KERNELS, DataCall, Direction, GRADIENT_KERNELS, Geometry, GradientCall,
    Problem,
};
use anydnn_kernels::epilogue::Epilogue;
use anydnn_kernels::{
    ChannelLayout, Cpu, DataType, Features, Resources, Scratch, ScratchSize, Slice, SliceMut,
    ThreadPool,
};

const CORES: usize = 64;

/// Keeps the number of workers in the first fork, which is the kernel's own.
#[derive(Default)]
struct Counting(AtomicUsize);

impl ThreadPool for Counting {
    fn threads(&self) -> usize {
        CORES
    }

    fn fork(&self, workers: usize, job: &(dyn Fn(usize) + Sync)) {
        self.0.compare_exchange(0, workers, Relaxed, Relaxed).ok();
        job(0);
    }
}

fn workers(scratch: ScratchSize, run: impl FnOnce(&mut Resources<'_>)) -> usize {
    let pool = Counting::default();
    let mut bytes = vec![0; scratch.bytes(CORES)];
    run(&mut Resources { pool: &pool, scratch: Scratch::new(&mut bytes), helper_scratch: None });
    pool.0.into_inner()
}

#[test]
fn batch_one_layers_and_weight_gradients_fill_64_cores() {
    let (input, mut output, mut counts) = (vec![0.0; 1 << 22], vec![0.0; 1 << 22], Vec::new());
    // The batch, groups, inputs and outputs in each, side, kernel and stride.
    for layer @ [batch, groups, inputs, outputs, side, kernel, stride] in [
        [1, 1, 3, 64, 224, 7, 2],
        [1, 1, 64, 64, 56, 3, 1],
        [1, 1, 256, 256, 14, 3, 1],
        [1, 1, 512, 512, 7, 3, 1],
        [1, 1, 64, 256, 56, 1, 1],
        [1, 1, 1024, 256, 14, 1, 1],
        [1, 144, 1, 1, 56, 3, 1],
        [1, 96, 1, 1, 56, 7, 1],
        [1, 32, 4, 4, 56, 3, 1],
        [1, 32, 16, 16, 56, 3, 2],
        [1, 3, 1, 1, 448, 5, 1],
        [8, 1, 24, 144, 56, 1, 1],
        [8, 32, 1, 1, 112, 3, 1],
    ] {
        let axis = Axis {
            input: side,
            output: side / stride,
            kernel,
            stride,
            dilation: 1,
            padding: kernel / 2,
        };
        let geometry =
            Geometry { batch, groups, inputs, outputs, axes: [Axis::ABSENT, axis, axis] };
        let problem = Problem {
            cpu: Cpu::best(Features::ALL),
            geometry,
            direction: Direction::Forward,
            dtype: DataType::F32,
            src_layout: ChannelLayout::Last,
            dst_layout: ChannelLayout::Last,
            algorithm: Algorithm::Auto,
            src_calls: 1,
            dst_calls: 1,
        };
        let input = Slice::F32(&input);
        let data = [Direction::Forward, Direction::Backward].map(|direction| {
            let kernel = DATA_KERNELS
                .iter()
                .find_map(|candidate| candidate.offer(&Problem { direction, ..problem }).ok())
                .unwrap();
            let call = DataCall {
                batch,
                input,
                weights: input,
                prepared: &[],
                output: SliceMut::F32(&mut output),
                epilogue: Epilogue::NONE,
            };
            workers(kernel.scratch(), |resources| kernel.run(call, resources))
        });
        let kernel =
            GRADIENT_KERNELS.iter().find_map(|candidate| candidate.offer(&problem).ok()).unwrap();
        let call = GradientCall {
            batch,
            input,
            output: input,
            weights: SliceMut::F32(&mut output),
            bias: None,
            accumulate: false,
        };
        counts.push((
            layer,
            [
                data[0],
                data[1],
                workers(kernel.scratch(true), |resources| kernel.run(call, resources)),
            ],
        ));
    }
    // Below a task for each core, a task is as small as is worth waking a thread for.
    assert!(
        counts.iter().all(|(_, counts)| counts.iter().all(|&count| count >= CORES / 2)),
        "{counts:?}"
    );
}
