//! Runs contenders in turns, and prints how they compare.

use std::collections::BTreeMap;
use std::time::Duration;

use anydnn::Isa;
use anydnn::memory::{Buffer, DType};
use anydnn::primitive::Algorithm;
use anydnn_cli::case::{Case, Driver};
use anydnn_cli::job::{Data, Job};
use anydnn_cli::timing::{Samples, median};
use anyhow::{Result, ensure};

use crate::machine::Roofline;
use crate::{blas, onednn};

const ROUNDS: usize = 7;
pub const TURN: Duration = Duration::from_millis(15);

/// A lower ratio than this is a loss.
const LOSS: f64 = 0.95;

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

/// A contender to compare with.
struct Peer {
    contender: Box<dyn Contender>,
    /// Its name in the summary, unless it counts only towards the fastest library.
    title: Option<&'static str>,
    /// How far its results may be from ours, as a share of the largest, if it has the same data.
    tolerance: Option<f32>,
}

/// The other libraries, for f32 and for int8. They have no narrow floats on most processors, so those, and int8 too, are
/// compared with our own f32.
fn peers(case: &Case, ours: &Ours) -> Result<Vec<Peer>> {
    let is_float = case.dtypes[1].is_float();
    let mut peers = Vec::new();
    let mut add = |contender, title, tolerance| peers.push(Peer { contender, title, tolerance });
    if case.dtypes == [DType::F32; 3] || !case.dtypes[0].is_float() {
        let inputs = ours.data.inputs.iter().map(|input| input.view().to_values());
        let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
        let onednn = Box::new(onednn::Primitive::new(case, &ours.job, &inputs)?);
        add(onednn as Box<dyn Contender>, Some("oneDNN"), Some(2e-4));
        if case.driver == Driver::Matmul
            && case.tags.iter().all(|tag| tag.as_deref() == Some("abx"))
            && case.bias_dtype.is_none()
            && is_float
        {
            let dims = anydnn_cli::problem::matmul_dims(&case.descriptor)?;
            let batch = |tensor: usize| &dims[tensor][..dims[tensor].len() - 2];
            if batch(0) == batch(1) {
                blas::contenders(&dims, &inputs)?
                    .into_iter()
                    .for_each(|blas| add(blas, None, Some(2e-4)));
            }
        }
    }
    if case.dtypes != [DType::F32; 3] {
        let mut wide = Case { dtypes: [DType::F32; 3], ..case.clone() };
        if !is_float {
            wide = Case {
                algorithm: Algorithm::Direct,
                scales: String::new(),
                zero_points: String::new(),
                ..wide
            };
        }
        add(Box::new(Ours::new(&wide)?), Some("our f32"), is_float.then_some(2e-2));
    }
    if case.dtypes.contains(&DType::F16) {
        let dtypes = case.dtypes.map(|dtype| if dtype == DType::F16 { DType::Bf16 } else { dtype });
        add(Box::new(Ours::new(&Case { dtypes, ..case.clone() })?), Some("our bf16"), Some(2e-2));
    }
    Ok(peers)
}

/// The share of the results that are further from the peer's than `tolerance` of the largest, and than `step`.
fn disagreement(
    ours: &dyn Contender,
    peer: &dyn Contender,
    tolerance: f32,
    step: f32,
) -> Result<f64> {
    let mut worst = 0.0f64;
    for (ours, theirs) in ours.results()?.iter().zip(peer.results()?) {
        ensure!(ours.len() == theirs.len(), "{} has another number of results", peer.name());
        let largest = theirs.iter().fold(0.0, |largest: f32, value| largest.max(value.abs()));
        let limit = step.max(tolerance * largest);
        let agreeing = ours.iter().zip(&theirs).filter(|(a, b)| (*a - *b).abs() <= limit).count();
        worst = worst.max(1.0 - agreeing as f64 / ours.len() as f64);
    }
    Ok(worst)
}

/// Runs everyone once, and fails unless they agree. Without VNNI oneDNN's sums of bytes saturate, so there this gives the
/// share of its results that are wrong.
fn check_agreement(case: &Case, ours: &mut Ours, peers: &mut [Peer]) -> Result<f64> {
    let may_saturate =
        !case.dtypes[0].is_float() && matches!(Isa::current()?, Isa::Avx2 | Isa::Avx512);
    let step = if case.dtypes[2].is_float() { 0.0 } else { 1.0 };
    let mut saturated = 0.0;
    ours.run();
    for Peer { contender, tolerance, .. } in peers {
        contender.run();
        if let Some(tolerance) = *tolerance {
            saturated = disagreement(ours, contender.as_ref(), tolerance, step)?;
            ensure!(
                saturated == 0.0 || may_saturate,
                "{case}: our result differs from that of {}",
                contender.name()
            );
        }
    }
    Ok(saturated)
}

/// Our milliseconds, and the ratio to each peer.
fn compare(ours: &mut Ours, peers: &mut [Peer], turn: Duration) -> (f64, Vec<f64>) {
    // Each ratio is between turns of the same round, so that slow drift cancels.
    let mut our_times = Vec::new();
    let mut ratios = vec![Vec::new(); peers.len()];
    for _ in 0..ROUNDS {
        let our_time = ours.take_turn(turn).median();
        our_times.push(our_time);
        for (peer, ratios) in peers.iter_mut().zip(&mut ratios) {
            ratios.push(peer.contender.take_turn(turn).median() / our_time);
        }
    }
    (median(our_times), ratios.into_iter().map(median).collect())
}

/// Prints a row, and returns the ratios that the summary wants, with their titles.
fn run_case(case: &Case, roofline: Roofline) -> Result<Vec<(&'static str, f64)>> {
    let mut ours = Ours::new(case)?;
    let mut peers = peers(case, &ours)?;
    // That takes minutes, and a ratio to it would say nothing.
    if peers[0].contender.name().contains("ref") {
        let (name, pass, peer) =
            (case.name(), case.direction.name(), peers.remove(0).contender.name());
        println!("{name:28} {pass:7} not timed beside {peer}");
        if peers.is_empty() {
            return Ok(Vec::new());
        }
    }
    let saturated = check_agreement(case, &mut ours, &mut peers)?;
    let (mut ms, mut ratios) = compare(&mut ours, &mut peers, TURN);
    if ratios[0] < LOSS {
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
    for (peer, ratio) in peers.iter().zip(&ratios) {
        print!("  {ratio:5.2} {}", peer.contender.name());
    }
    if saturated > 0.0 {
        print!("  oneDNN saturates in {:.0}%", 100.0 * saturated);
    }
    // A network has many layers of one name.
    println!("  {}", case.descriptor.split('n').next().unwrap_or_default());
    let titled = peers.iter().zip(&ratios).filter_map(|(peer, &ratio)| Some((peer.title?, ratio)));
    let fastest = ratios.iter().copied().fold(f64::INFINITY, f64::min);
    Ok(titled
        .chain((case.dtypes == [DType::F32; 3]).then_some(("the fastest peer", fastest)))
        .collect())
}

/// Prints a row for each case and a summary, and returns the ratios to oneDNN.
pub fn run_suite(title: &str, cases: &[Case], roofline: Roofline) -> Result<Vec<f64>> {
    if cases.is_empty() {
        return Ok(Vec::new());
    }
    println!(
        "\n{title:36} {:17} {:>9} {:>7} {:>6} {:>5}  ratios",
        "kernel", "ms", "GFLOP/s", "GB/s", "roof"
    );
    let mut by_peer = BTreeMap::<_, Vec<f64>>::new();
    for case in cases {
        for (peer, ratio) in run_case(case, roofline)? {
            by_peer.entry(peer).or_default().push(ratio);
        }
    }
    if by_peer.get("the fastest peer") == by_peer.get("oneDNN") {
        by_peer.remove("the fastest peer");
    }
    for (peer, ratios) in &by_peer {
        let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
        let worst = ratios.iter().copied().fold(f64::INFINITY, f64::min);
        let losses = ratios.iter().filter(|&&ratio| ratio < LOSS).count();
        println!(
            "{title} against {peer}: median {:.2}, geometric mean {mean:.2}, worst {worst:.2}, \
             {losses} of {} under {LOSS}",
            median(ratios.clone()),
            ratios.len()
        );
    }
    Ok(by_peer.remove("oneDNN").unwrap_or_default())
}
