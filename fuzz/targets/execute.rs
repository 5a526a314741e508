//! Any small problem, in any layouts and types: if it can be planned, it agrees with the reference.
#![no_main]

use anydnn::Isa;
use anydnn::memory::{Buffer, DType, MemoryDesc, View};
use anydnn::primitive::{Algorithm, Conv};
use anydnn_cli::case::{Case, Direction, Driver};
use anydnn_cli::job::{Data, Job};
use libfuzzer_sys::arbitrary::{Result, Unstructured};

const POST_OPS: [&str; 6] =
    ["", "relu", "sum:0.5", "clip:0:1+add:bf16:per_oc", "mul:f32:per_tensor:abx+sum", "add:f32:5"];

const TYPES: [DType; 6] = [DType::F32, DType::Bf16, DType::F16, DType::U8, DType::I8, DType::I32];
const SCALES: [&str; 4] = ["", "wei:per_oc", "src:common:0.5+dst:common:4", "dst:per_oc"];
const ZERO_POINTS: [&str; 5] = ["", "src:common:3", "src:per_oc", "wei:common:2", "dst:common:1"];

/// Mostly *any*, and else any order of `rank` axes with up to two inner blocks.
fn tag(input: &mut Unstructured<'_>, rank: usize) -> Result<Option<String>> {
    if !input.ratio(1, 3)? {
        return Ok(None);
    }
    let (mut letters, mut blocks) = (Vec::from_iter((b'a'..).take(rank)), String::new());
    for _ in 0..input.int_in_range(0..=2)? {
        let letter = &mut letters[input.choose_index(rank)?];
        blocks += &format!(
            "{}{}",
            input.choose(&[2, 3, 8, 16])?,
            char::from(*letter).to_ascii_lowercase()
        );
        letter.make_ascii_uppercase();
    }
    for index in 1..rank {
        letters.swap(index, input.int_in_range(0..=index)?);
    }
    Ok(Some(String::from_utf8_lossy(&letters).into_owned() + &blocks))
}

fn case(input: &mut Unstructured<'_>) -> Result<Case> {
    let (driver, spatial) = (input.choose(Driver::FLAGS)?.1, input.int_in_range(1..=3)?);
    let mut size = |low: usize, high: usize| input.int_in_range(low..=high);
    let (descriptor, ranks) = match driver {
        Driver::Conv | Driver::Deconv => {
            let groups = size(1, 36)?;
            let mut text = format!(
                "g{groups}mb{}ic{}oc{}",
                size(0, 3)?,
                groups * size(1, 72 / groups)?,
                groups * size(1, 72 / groups)?
            );
            for x in "dhw"[3 - spatial..].chars() {
                text += &format!(
                    "i{x}{}k{x}{}s{x}{}p{x}{}d{x}{}",
                    size(1, 20)?,
                    size(1, 8)?,
                    size(1, 4)?,
                    size(0, 5)?,
                    size(0, 2)?
                );
            }
            (text, [spatial + 2, spatial + 3, spatial + 2])
        }
        Driver::Matmul => {
            let depth = size(0, 600)?;
            (
                format!(
                    "{}x{}x{depth}:{}x{depth}x{}",
                    size(1, 2)?,
                    size(0, 30)?,
                    size(1, 2)?,
                    size(0, 140)?
                ),
                [3; 3],
            )
        }
        Driver::InnerProduct => {
            (format!("mb{}ic{}oc{}", size(0, 30)?, size(0, 90)?, size(0, 90)?), [2; 3])
        }
        Driver::Reorder => {
            (format!("{}x{}x{}x{}", size(0, 5)?, size(1, 40)?, size(1, 20)?, size(1, 9)?), [4; 3])
        }
    };
    let direction = *input.choose(&[
        Direction::ForwardBias,
        Direction::Inference,
        Direction::BackwardData,
        Direction::BackwardWeightsBias,
    ])?;
    let mut dtypes = [*input.choose(&TYPES[..3])?; 3];
    dtypes[direction.written()] = *input.choose(&TYPES[..3])?;
    let [mut scales, mut zero_points] = [""; 2];
    if direction.written() == 2 && input.ratio(1, 2)? {
        dtypes =
            [*input.choose(&TYPES[..5])?, *input.choose(&TYPES[1..5])?, *input.choose(&TYPES)?];
        [scales, zero_points] = [input.choose(&SCALES)?, input.choose(&ZERO_POINTS)?];
    }
    let [scales, zero_points] = [scales, zero_points].map(String::from);
    let post_ops = if direction.written() == 2 && driver != Driver::Reorder {
        input.choose(&POST_OPS)?
    } else {
        ""
    }
    .into();
    let (tags, algorithm) = (
        [tag(input, ranks[0])?, tag(input, ranks[1])?, tag(input, ranks[2])?],
        *input.choose(&[Algorithm::Auto, Algorithm::Winograd])?,
    );
    Ok(Case {
        driver,
        descriptor,
        direction,
        dtypes,
        tags,
        algorithm,
        post_ops,
        scales,
        zero_points,
        ..Case::default()
    })
}

/// A source with any strides, even ones that overlap, against the same values in a buffer.
fn strided(input: &mut Unstructured<'_>) -> Result<()> {
    let mut sizes = |low: usize, high: usize| {
        (0..4).map(|_| input.int_in_range(low..=high)).collect::<Result<Vec<usize>>>()
    };
    let desc =
        MemoryDesc::strided(sizes(1, 9)?, DType::F32, sizes(0, 90)?, sizes(0, 9)?[0]).unwrap();
    let (memory, channels) =
        (Vec::from_iter((0..desc.required_len()).map(|at| (at % 13) as f32)), desc.dims()[1]);
    let (src, conv) = (
        View::new(&desc, &memory).unwrap(),
        Conv::new(desc.dims(), [5, channels, 2, 2]).padding([1, 1]),
    );
    let (plan, taps) = (
        conv.forward().src(&desc).plan().unwrap(),
        Vec::from_iter((0..20 * channels).map(|at| (at % 7) as f32)),
    );
    let (weights, mut dst) = (
        Buffer::from_values(plan.weights_desc(), &taps).unwrap(),
        Buffer::zeros(plan.dst_desc()).unwrap(),
    );
    plan.execute(src, weights.view(), None, dst.view_mut()).unwrap();
    let index = |at: usize| {
        [0, 1, 2, 3]
            .map(|axis| at / desc.dims()[axis + 1..].iter().product::<usize>() % desc.dims()[axis])
    };
    let values = Vec::from_iter((0..desc.element_count()).map(|at| src.get(index(at)).unwrap()));
    assert!(
        dst.to_values()
            .unwrap()
            .into_iter()
            .map(f64::from)
            .eq(anydnn::reference::conv_forward(&conv, &values, &taps, None).unwrap())
    );
    Ok(())
}

fn run(input: &mut Unstructured<'_>) -> Result<()> {
    anydnn::set_max_isa(*input.choose(&Vec::from_iter(Isa::available()))?);
    if input.ratio(1, 16)? {
        return strided(input);
    }
    let case = case(input)?;
    if let Some(job) =
        Job::plan(&case).ok().filter(|job| job.products < 1e6 && job.bytes() < 1 << 20)
    {
        let fault = anydnn_cli::check::check(&job, &mut Data::random(&job).unwrap()).unwrap();
        assert_eq!(fault, None, "{case} on {}", job.info);
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    _ = run(&mut Unstructured::new(bytes));
});
