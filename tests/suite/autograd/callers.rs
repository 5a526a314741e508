//! Many callers at once, as in a server.

use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use anydnn::autograd::{Derivative, Rng, no_grad, operation};
use anydnn::nn::{Activation, BatchNorm2d, Conv2d, Layer, Module, Sequential, from_fn};
use anydnn::optim::{AdamW, Optimizer};
use anydnn::{Result, Tensor, release_memory};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::common::{bits, on_threads};

fn pool(threads: usize) -> ThreadPool {
    ThreadPoolBuilder::new().num_threads(threads).build().unwrap()
}

/// A deadlock fails the test instead of hanging it.
fn assert_ends(work: impl FnOnce() + Send + 'static) {
    let (done, wait) = mpsc::channel();
    thread::spawn(move || {
        work();
        done.send(())
    });
    wait.recv_timeout(Duration::from_secs(600)).unwrap();
}

fn in_threads<R: Send>(count: usize, work: impl Fn(usize) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let work = &work;
        let threads = Vec::from_iter((0..count).map(|index| scope.spawn(move || work(index))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn a_layer_may_hold_a_lock_while_it_multiplies() {
    assert_ends(|| {
        let weight = Mutex::new(Tensor::ones([192, 192]).unwrap());
        let model = Sequential::new().then(from_fn(move |x| x.matmul(&weight.lock().unwrap())));
        let call = |_| {
            let y = model.forward(&Tensor::ones([192, 192]).unwrap()).unwrap();
            assert_eq!(y.view().unwrap().get([191, 191]).unwrap(), 192.0);
        };
        in_threads(6, |_| (0..10).for_each(call));
        pool(6).install(|| (0..60).into_par_iter().with_max_len(1).for_each(call));
    });
}

#[test]
fn layers_and_derivatives_run_on_the_calling_thread() -> Result<()> {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let model = (0..10).fold(Sequential::new(), |model, _| {
        let seen = seen.clone();
        model.then(from_fn(move |x| {
            seen.lock().unwrap().push(thread::current().id());
            let seen = seen.clone();
            let derivative = Derivative::new(move |gradient, _| {
                seen.lock().unwrap().push(thread::current().id());
                Ok(gradient.clone())
            });
            operation("spy", &[x], || Ok(((x + 1.0)?, derivative)))
        }))
    });
    model.forward(&Tensor::ones([1 << 17])?.with_grad())?.sum()?.backward()?;
    assert_eq!(*seen.lock().unwrap(), [thread::current().id(); 20]);
    Ok(())
}

#[test]
fn a_busy_pool_does_not_stall_a_call() {
    assert_ends(|| {
        let (all_started, finished) = (Barrier::new(4), Barrier::new(4));
        pool(4).broadcast(|context| {
            all_started.wait();
            if context.index() == 0 {
                let x = Tensor::ones([256, 256]).unwrap();
                assert_eq!(x.matmul(&x).unwrap().mean().unwrap().item().unwrap(), 256.0);
            }
            finished.wait();
        });
    });
}

#[test]
fn a_caller_that_never_rests_leaves_its_pool_to_others_too() {
    assert_ends(|| {
        let (pool, x) = (pool(2), Tensor::ones([192, 192]).unwrap());
        let (stop, stopped) = mpsc::channel();
        let started = &Barrier::new(2);
        thread::scope(|scope| {
            let (pool, x) = (&pool, &x);
            scope.spawn(move || {
                pool.install(move || {
                    x.matmul(x).unwrap();
                    started.wait();
                    while stopped.try_recv().is_err() {
                        x.matmul(x).unwrap();
                    }
                })
            });
            started.wait();
            pool.install(|| stop.send(()).unwrap());
        });
    });
}

fn network(seed: u64) -> Result<Sequential> {
    let rng = Rng::new(seed);
    Ok(Sequential::new()
        .then(Conv2d::builder(16, 32, 3).padding(1).bias(false).packed(false).build(&rng)?)
        .then(BatchNorm2d::builder(32).build()?)
        .then(Activation::Relu)
        .then(Conv2d::builder(32, 32, 3).groups(32).build(&rng)?)
        .then(Conv2d::builder(32, 16, 1).build(&rng)?))
}

#[test]
fn sixteen_callers_that_train_and_infer_get_the_bits_of_a_serial_run() -> Result<()> {
    let served = network(0)?;
    served.eval();
    let work = |caller: usize| -> Result<Vec<f32>> {
        let (rng, own) = (Rng::new(caller as u64), network(caller as u64)?);
        let (mut optimizer, mut results) = (AdamW::builder(0.01).build(own.parameters())?, vec![]);
        for _ in 0..3 {
            let x = rng.normal([2, 16, 24, 20 + caller % 3])?;
            if caller.is_multiple_of(2) {
                results.extend(no_grad(|| served.forward(&x))?.to_values()?);
                continue;
            }
            optimizer.zero_grad();
            own.forward(&x)?.powf(2.0)?.mean()?.backward()?;
            optimizer.step()?;
            results.extend(own.parameters()[0].tensor().to_values()?);
            if caller == 1 {
                release_memory();
            }
        }
        Ok(results)
    };
    let work = |caller: usize| bits(&work(caller).unwrap());
    let serial = on_threads(1, || Vec::from_iter((0..16).map(work)));
    assert!(in_threads(16, work) == serial);
    for threads in [2, 64] {
        let pool = pool(threads);
        assert!(in_threads(16, |caller| pool.install(|| work(caller))) == serial, "{threads}");
    }
    Ok(())
}
