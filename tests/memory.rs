//! What is allocated, and what is kept. These tests count for the whole process, so they take turns.
#![cfg(feature = "autograd")]

use std::sync::{Mutex, PoisonError};

use anydnn::autograd::{Rng, no_grad, profile};
use anydnn::memory::{Buffer, DType, MemoryDesc};
use anydnn::nn::{Activation, BatchNorm2d, Conv2d, Flatten, Layer, Linear, Module, Sequential};
use anydnn::optim::{AdamW, Optimizer};
use anydnn::primitive::{Conv, Norm, blas};
use anydnn::{ErrorKind, Result, Tensor, held_memory, release_memory};
use anydnn_testing::Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting::new();

fn alone(test: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    #[cfg(feature = "rayon")]
    return rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap().install(test);
    #[cfg(not(feature = "rayon"))]
    test()
}

/// The test harness may allocate meanwhile, but not in every round.
#[track_caller]
fn assert_no_allocation(mut execute: impl FnMut() -> Result<()>) {
    let mut calls = || {
        let before = ALLOCATOR.calls();
        execute().unwrap();
        ALLOCATOR.calls() - before
    };
    assert!((0..50).any(|_| calls() == 0));
}

#[test]
fn warm_executions_allocate_nothing() -> Result<()> {
    alone(|| {
        for (weights, groups) in
            [([64, 1, 3, 3], 64), ([64, 1, 9, 9], 64), ([64, 64, 3, 3], 1), ([32, 32, 2, 2], 2)]
        {
            for (tag, dtype) in [("nhwc", DType::F32), ("nchw", DType::Bf16)] {
                let conv = Conv::new([2, 64, 16, 16], weights).groups(groups);
                let forward = conv.forward().activations(tag).dtype(dtype).plan()?;
                let gradient = conv
                    .backward_weights()
                    .activations(tag)
                    .dtype(dtype)
                    .weights(forward.weights_desc())
                    .plan()?;
                let [src, mut weights, mut dst] =
                    [forward.src_desc(), forward.weights_desc(), forward.dst_desc()]
                        .map(|desc| Buffer::zeros(desc).unwrap());
                assert_no_allocation(|| {
                    forward.execute(src.view(), weights.view(), None, dst.view_mut())
                });
                assert_no_allocation(|| {
                    gradient.execute(src.view(), dst.view(), weights.view_mut(), None)
                });

                let plan = Norm::batch(src.desc()).statistics().plan()?;
                let (mut mean, mut variance) =
                    (Buffer::zeros(plan.dst_desc())?, Buffer::zeros(plan.dst_desc())?);
                assert_no_allocation(|| {
                    plan.execute(src.view(), mean.view_mut(), variance.view_mut())
                });
            }
        }
        let [a, b, c, mut out] = [[20, 40], [40, 10], [1, 10], [20, 10]]
            .map(|dims| Buffer::zeros(&MemoryDesc::row_major(dims, DType::F32).unwrap()).unwrap());
        assert_no_allocation(|| {
            blas::addmm_into(1.0, c.view(), 1.0, a.view(), b.view(), out.view_mut())
        });
        Ok(())
    })
}

#[test]
fn memory_is_flat_over_a_thousand_steps() -> Result<()> {
    alone(|| {
        let rng = Rng::new(0);
        let model = Sequential::new()
            .then(Conv2d::builder(3, 32, 3).bias(false).packed(false).build(&rng)?)
            .then(BatchNorm2d::builder(32).build()?)
            .then(Activation::Relu)
            .then(Flatten::new())
            .then(Linear::builder(32 * 144, 2).build(&rng)?);
        let (mut optimizer, images) =
            (AdamW::builder(1e-3).build(model.parameters())?, rng.normal([2, 3, 14, 14])?);
        let mut after = |steps: usize| {
            for _ in 0..steps {
                optimizer.zero_grad();
                model.forward(&images)?.cross_entropy(&[0, 1])?.backward()?;
                optimizer.step()?;
            }
            Ok(ALLOCATOR.live_bytes())
        };
        let (warm, late) = (after(20)?, after(1000)?);
        assert!(late < warm + (64 << 10), "{warm} bytes became {late}");
        Ok(())
    })
}

#[test]
fn memory_is_flat_over_ten_thousand_shapes() -> Result<()> {
    alone(|| {
        let layer = Conv2d::builder(2, 16, 1).build(&Rng::new(0))?;
        // Large and small shapes come in turns, so that the first fifth is like the rest.
        let after = |shapes: std::ops::Range<usize>| {
            for shape in shapes.map(|index| index * 7919 % 10_000) {
                layer
                    .forward(&Tensor::ones([1, 2, 1 + shape / 200, 1 + shape % 200])?)?
                    .relu()?
                    .mean()?
                    .backward()?;
            }
            Ok(ALLOCATOR.live_bytes())
        };
        let (warm, late) = (after(0..2000)?, after(2000..10_000)?);
        assert!(late < warm + warm / 5, "{warm} bytes became {late}");
        Ok(())
    })
}

#[cfg(feature = "rayon")]
#[test]
fn scratch_follows_the_workers_and_not_their_square() -> Result<()> {
    alone(|| {
        let layer = Conv2d::builder(192, 320, 3).padding(1).build(&Rng::new(0))?;
        let x = Tensor::ones([1, 192, 16, 16])?;
        for threads in [32, 64] {
            release_memory();
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            // Each call may start on another of the pool's threads.
            (0..60).try_for_each(|_| pool.install(|| no_grad(|| layer.forward(&x)).map(drop)))?;
            let scratch = held_memory().scratch_bytes();
            assert!((1..=threads << 20).contains(&scratch), "{scratch} on {threads} threads");
        }
        Ok(())
    })
}

#[test]
fn callers_that_take_turns_share_their_scratch() -> Result<()> {
    alone(|| {
        let layer = Conv2d::builder(64, 64, 3).build(&Rng::new(0))?;
        let x = Tensor::ones([1, 64, 6, 6])?;
        let after = |callers: usize| {
            for _ in 0..callers {
                std::thread::scope(|scope| drop(scope.spawn(|| layer.forward(&x).unwrap())));
            }
            held_memory().scratch_bytes()
        };
        release_memory();
        let (one, many) = (after(1), after(100));
        let workers = std::thread::available_parallelism().unwrap().get();
        assert!(one > 0 && many <= 2 * workers * one, "{one} bytes became {many}");
        Ok(())
    })
}

/// The bytes of the process that are in memory and belong to no file.
#[cfg(target_os = "linux")]
fn resident_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<usize>().unwrap() << 10
}

#[test]
fn releasing_leaves_only_the_live_tensors() -> Result<()> {
    alone(|| {
        release_memory();
        #[cfg(target_os = "linux")]
        let before = resident_bytes();
        let layer = Conv2d::builder(64, 64, 3).packed(false).build(&Rng::new(0))?;
        let request = |side| layer.forward(&Tensor::ones([1, 64, side, side])?)?.relu();
        request(500)?.mean()?.backward()?;
        // It lies in the memory that the huge request had.
        let live = request(20)?;
        let (values, held) = (live.to_values()?, held_memory());
        assert!(held.buffer_pool_bytes() > 60 << 20 && held.scratch_bytes() > 0, "{held:?}");
        assert!(held.packed_bytes() >= 64 * 64 * 9 * 4 && held.plans() > 0, "{held:?}");

        release_memory();
        assert_eq!(held_memory(), Default::default());
        #[cfg(target_os = "linux")]
        assert!(resident_bytes() < before + (20 << 20), "{before} became {}", resident_bytes());
        assert!(live.to_values()? == values && request(20)?.to_values()? == values);
        Ok(())
    })
}

#[test]
fn a_packed_copy_goes_with_its_view_unless_that_recurs() -> Result<()> {
    alone(|| {
        release_memory();
        let (table, x) = (Rng::new(0).normal([40 * 32, 64])?, Tensor::ones([20, 64])?);
        let slice = |index: usize| table.slice(0, 32 * index..32 * (index + 1));
        let reorders = |work: &dyn Fn() -> Result<()>| {
            let (result, profile) = profile(work);
            result.map(|()| profile.events().iter().filter(|e| e.name() == "reorder").count())
        };

        let held = (0..20).map(slice).collect::<Result<Vec<_>>>()?;
        let use_held = || held.iter().try_for_each(|weight| x.linear(weight, None).map(drop));
        assert_eq!([reorders(&use_held)?, reorders(&use_held)?], [20, 0]);
        assert_eq!(held_memory().packed_bytes(), 20 * 32 * 64 * 4);
        drop(held);
        assert_eq!(held_memory().packed_bytes(), 0);

        let use_anew = || (20..40).try_for_each(|index| x.linear(&slice(index)?, None).map(drop));
        assert_eq!((reorders(&use_anew)?, held_memory().packed_bytes()), (20, 0));
        assert_eq!([reorders(&use_anew)?, reorders(&use_anew)?], [20, 0]);

        // Windows that overlap and recur could otherwise hold 31 times the table.
        for start in (0..39 * 32).flat_map(|start| [start; 2]) {
            x.linear(&table.slice(0, start..start + 32)?, None)?;
        }
        assert!(held_memory().packed_bytes() <= 8 * table.desc().size_bytes());
        drop(table);
        assert_eq!(held_memory().packed_bytes(), 0);
        Ok(())
    })
}

#[test]
fn a_tensor_that_cannot_be_allocated_is_an_error() -> Result<()> {
    alone(|| {
        assert_eq!(Tensor::zeros([1 << 29, 1 << 29]).unwrap_err().kind(), ErrorKind::OutOfMemory);
        assert_eq!(
            Tensor::ones([1])?.expand([1 << 29, 1 << 29])?.exp().unwrap_err().kind(),
            ErrorKind::OutOfMemory
        );
        assert_eq!(Tensor::zeros([1 << 40, 1 << 40]).unwrap_err().kind(), ErrorKind::TooLarge);
        assert_eq!(Tensor::zeros([1; 13]).unwrap_err().kind(), ErrorKind::TooLarge);
        Ok(())
    })
}

#[test]
#[ignore = "needs 14 GB of memory"]
fn tensors_over_4_gib_compute_correctly() -> Result<()> {
    alone(|| {
        const PIXELS: usize = (1 << 30) / 32 + 1000;
        let mut buffer = Buffer::zeros(&MemoryDesc::new([1, 32, PIXELS], DType::F32, "nwc")?)?;
        buffer.as_mut_slice::<f32>()?[32 * (PIXELS - 2)..].fill(1.0);
        let (x, options) =
            (Tensor::from(buffer).with_grad(), anydnn::autograd::ConvOptions::new().padding([1]));
        for groups in [32, 1] {
            let (weight, reads) =
                (Tensor::ones([32, 32 / groups, 3])?.with_grad(), (32 / groups) as f32);
            let y = x.conv(&weight, None, &options.clone().groups(groups))?;
            assert_eq!(
                y.slice(1, 31..)?.slice(2, PIXELS - 4..)?.to_values()?,
                [0.0, reads, 2.0 * reads, 2.0 * reads]
            );
            assert_eq!(y.sum()?.item()?, 32.0 * 5.0 * reads);
            let gradients = anydnn::autograd::Backprop::new(&y).seed(&x).grad(&[&x, &weight])?;
            assert_eq!(gradients[0].view()?.get([0, 31, PIXELS - 3])?, reads);
            assert_eq!(gradients[1].to_values()?[..3], [1.0, 2.0, 1.0]);
        }
        Ok(())
    })
}

#[test]
fn a_tensor_takes_over_a_vector() -> Result<()> {
    alone(|| {
        let values = vec![1.0; 1 << 20];
        ALLOCATOR.take_peak_bytes();
        let before = ALLOCATOR.live_bytes();
        let tensor = Tensor::from_vec([1 << 10, 1 << 10], values)?;
        assert!(ALLOCATOR.take_peak_bytes() < before + (1 << 16));
        assert_eq!(tensor.sum()?.item()?, (1 << 20) as f32);
        Ok(())
    })
}
