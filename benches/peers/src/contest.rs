//! Runs contenders in turns, and prints how they compare.

use std::time::Duration;

use anydnn::memory::{Buffer, DType};
use anydnn_cli::case::{Case, Driver};
use anydnn_cli::job::{Data, Job};
use anydnn_cli::timing::{Samples, median};
use anyhow::{Result, ensure};

use crate::machine::Roofline;
use crate::{blas, onednn};

const ROUNDS: usize = 7;
pub const TURN: Duration = Duration::from_millis(15);

/// A row that loses is timed again in turns of this length, and that timing stands. After a rest, the
/// scheduler may keep two threads on one core for most of a short turn.
const LONG_TURN: Duration = Duration::from_millis(45);

/// Long enough for OpenMP's idle threads to stop spinning.
const OPENMP_REST: Duration = Duration::from_millis(12);

/// One library's way to run a case.
pub trait Contender {
    fn name(&self) -> String;
    fn run(&mut self);
    /// Each output in row-major order.
    fn results(&self) -> Result<Vec<Vec<f32>>>;

    /// Times warm executions, and returns when the library's threads are asleep again.
    fn take_turn(&mut self, turn: Duration) -> Samples {
        let samples = measure(turn, || self.run());
        rest(OPENMP_REST);
        samples
    }
}

pub fn measure(turn: Duration, call: impl FnMut()) -> Samples {
    let mut samples = Samples::default();
    samples.measure(turn, call);
    samples
}

pub fn rest(duration: Duration) {
    if rayon::current_num_threads() > 1 {
        std::thread::sleep(duration);
    }
}

struct Ours {
    job: Job,
    data: Data,
}

impl Ours {
    fn new(case: &Case) -> Result<Ours> {
        let job = Job::plan(case)?;
        Ok(Ours { data: Data::random(&job)?, job })
    }
}

impl Contender for Ours {
    fn name(&self) -> String {
        self.job.info.to_string()
    }

    fn run(&mut self) {
        self.data.execute(&self.job).expect("the job made its own buffers");
    }

    fn results(&self) -> Result<Vec<Vec<f32>>> {
        Ok(self.data.outputs.iter().map(Buffer::to_values).collect::<Result<_, _>>()?)
    }

    fn take_turn(&mut self, turn: Duration) -> Samples {
        measure(turn, || self.run())
    }
}

/// For f32 the other libraries. They have no bf16 on most processors, so there it is our own f32.
fn peers(case: &Case, ours: &Ours) -> Result<(Vec<Box<dyn Contender>>, f32)> {
    if case.dtypes != [DType::F32; 3] {
        return Ok((
            vec![Box::new(Ours::new(&Case { dtypes: [DType::F32; 3], ..case.clone() })?)],
            2e-2,
        ));
    }
    let inputs = ours.data.inputs.iter().map(|input| input.view().to_values());
    let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
    let mut peers: Vec<Box<dyn Contender>> =
        vec![Box::new(onednn::Primitive::new(case, &ours.job, &inputs)?)];
    if case.driver == Driver::Matmul
        && case.tags.iter().all(|tag| tag.as_deref() == Some("abx"))
        && case.bias_dtype.is_none()
    {
        let dims = anydnn_cli::problem::matmul_dims(&case.descriptor)?;
        let batch = |tensor: usize| &dims[tensor][..dims[tensor].len() - 2];
        peers.extend(if batch(0) == batch(1) {
            blas::contenders(&dims, &inputs)?
        } else {
            Vec::new()
        });
    }
    Ok((peers, 2e-4))
}

fn check_agreement(ours: &dyn Contender, peer: &dyn Contender, tolerance: f32) -> Result<()> {
    for (ours, theirs) in ours.results()?.iter().zip(peer.results()?) {
        let limit =
            tolerance * theirs.iter().fold(0.0, |largest: f32, value| largest.max(value.abs()));
        let agree = ours.len() == theirs.len()
            && ours.iter().zip(&theirs).all(|(a, b)| (a - b).abs() <= limit);
        ensure!(agree, "our result differs from that of {}", peer.name());
    }
    Ok(())
}

/// Our milliseconds, and the ratio to each peer.
fn compare(ours: &mut Ours, peers: &mut [Box<dyn Contender>], turn: Duration) -> (f64, Vec<f64>) {
    // Each ratio is between turns of the same round, so that slow drift cancels.
    let mut our_times = Vec::new();
    let mut ratios = vec![Vec::new(); peers.len()];
    for _ in 0..ROUNDS {
        let our_time = ours.take_turn(turn).median();
        our_times.push(our_time);
        for (peer, ratios) in peers.iter_mut().zip(&mut ratios) {
            ratios.push(peer.take_turn(turn).median() / our_time);
        }
    }
    (median(our_times), ratios.into_iter().map(median).collect())
}

/// Prints a row, and returns the ratios to the first peer and to the fastest, if it has any.
fn run_case(case: &Case, roofline: Roofline) -> Result<Option<[f64; 2]>> {
    let mut ours = Ours::new(case)?;
    let (mut peers, tolerance) = peers(case, &ours)?;
    // That takes minutes, and a ratio to it would say nothing.
    if peers[0].name().contains("ref:") {
        let (name, pass) = (case.name(), case.direction.name());
        println!("{name:28} {pass:7} not timed: the peer has only {}", peers[0].name());
        return Ok(None);
    }
    ours.run();
    for peer in &mut peers {
        peer.run();
        check_agreement(&ours, peer.as_ref(), tolerance)
            .map_err(|error| error.context(case.to_string()))?;
    }
    let (mut ms, mut ratios) = compare(&mut ours, &mut peers, TURN);
    if ratios[0] < 0.95 {
        (ms, ratios) = compare(&mut ours, &mut peers, LONG_TURN);
    }
    let (flops, bytes) = (2.0 * ours.job.products / ms / 1e6, ours.job.bytes() as f64 / ms / 1e6);
    let [src, _, dst] = ours.job.tags.clone().map(Option::unwrap_or_default);
    let pass =
        if ours.job.products > 0.0 { case.direction.name().into() } else { format!("{src}>{dst}") };
    print!(
        "{:28} {pass:7} {:17} {ms:9.4} {flops:7.1} {bytes:6.1} {:4.0}%",
        case.name(),
        ours.job.info.kernel(),
        100.0 * roofline.share(flops, bytes)
    );
    peers.iter().zip(&ratios).for_each(|(peer, ratio)| print!("  {ratio:5.2} {}", peer.name()));
    // A network has many layers of one name.
    println!("  {}", case.descriptor.split('n').next().unwrap_or_default());
    Ok(Some([ratios[0], ratios.iter().copied().fold(f64::INFINITY, f64::min)]))
}

pub fn run_suite(title: &str, cases: &[Case], roofline: Roofline) -> Result<()> {
    if cases.is_empty() {
        return Ok(());
    }
    println!(
        "\n{title:36} {:17} {:>9} {:>7} {:>6} {:>5}  ratios",
        "kernel", "ms", "GFLOP/s", "GB/s", "roof"
    );
    let rows = cases.iter().filter_map(|case| run_case(case, roofline).transpose());
    let ratios = rows.collect::<Result<Vec<_>>>()?;
    if ratios.is_empty() {
        return Ok(());
    }
    let several_peers = ratios.iter().any(|[first, fastest]| first != fastest);
    for (index, peer) in ["the first peer", "the fastest peer"]
        .iter()
        .enumerate()
        .take(1 + usize::from(several_peers))
    {
        let ratios: Vec<f64> = ratios.iter().map(|ratios| ratios[index]).collect();
        let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
        let worst = ratios.iter().copied().fold(f64::INFINITY, f64::min);
        println!(
            "{title} against {peer}: median {:.2}, geometric mean {mean:.2}, worst {worst:.2}",
            median(ratios)
        );
    }
    Ok(())
}
