//! oneDNN's `dw` post-op, as a second convolution that reads the first one's output.

use anydnn::memory::DType;
use anyhow::{Context, Result, ensure};

use super::{Job, layer};
use crate::case::{Case, Direction, Driver};
use crate::lacking::{self, need};
use crate::problem::{self, ConvProblem};
use crate::{post_ops, quantization};

/// The two jobs, if the case has that post-op.
pub(super) fn fused(case: &Case) -> Option<Result<Job>> {
    let steps = Vec::from_iter(post_ops::steps(&case.post_ops));
    let is_depthwise =
        |step: &&str| matches!(step.to_ascii_lowercase().get(..3), Some("dw:" | "dw_"));
    let place = steps.iter().position(is_depthwise)?;
    let pair = pair(case, &steps[..place], &steps[place][3..], &steps[place + 1..]);
    Some(pair.with_context(|| format!("the post-op {:?}", steps[place])))
}

/// `parameters` are `kKsSpP[:TYPE]`.
fn pair(case: &Case, before: &[&str], parameters: &str, after: &[&str]) -> Result<Job> {
    let (window, dtype) = parameters.split_once(':').unwrap_or((parameters, "f32"));
    let [kernel, stride, padding] =
        problem::values(window, ["k", "s", "p"])?.map(Option::unwrap_or_default);
    ensure!(kernel > 0 && stride > 0, "expected a window such as k3s1p1");
    let problem = ConvProblem::parse(&case.descriptor, false, case.batch)?;
    let [_, _, between] = problem.dims();
    let is_pointwise =
        case.driver == Driver::Conv && problem.axes.iter().all(|axis| axis.kernel == 1);
    let (true, &[batch, channels, height, width]) = (is_pointwise, &between[..]) else {
        return Err(lacking::Lacking("it follows only a 2-D convolution of 1x1".into()).into());
    };
    need!(case.direction.written() == 2, "only a forward pass takes post-ops");
    need!(case.strides.is_empty(), "it takes no --strides");
    let tags = [case.tags[0].clone(), case.tags[1].clone(), None];
    let mut first = layer::conv(&Case { tags, post_ops: before.join("+"), ..case.clone() })?;

    let axis = |name: char, size: usize| {
        format!(
            "i{name}{size}o{name}{}k{name}{kernel}s{name}{stride}p{name}{padding}",
            size.div_ceil(stride as usize)
        )
    };
    // The first one's destination is the second one's source.
    let own = |text: &str| {
        let renamed = quantization::entries(text).filter_map(|(name, fields)| {
            let name = if name == "dst" { "src" } else { name.strip_prefix("attr_post_op_dw_")? };
            Some(format!("{name}:{fields}"))
        });
        Vec::from_iter(renamed).join("+")
    };
    let src = case.dtypes[2];
    let mut second = layer::conv(&Case {
        descriptor: format!(
            "g{channels}mb{batch}ic{channels}oc{channels}{}{}",
            axis('h', height),
            axis('w', width)
        ),
        direction: if case.direction == Direction::ForwardBias {
            case.direction
        } else {
            Direction::Inference
        },
        dtypes: [src, if src.is_float() { src } else { DType::I8 }, lacking::dtype(dtype)?],
        tags: [first.tags[2].clone(), None, case.tags[2].clone()],
        post_ops: after.join("+"),
        scales: own(&case.scales),
        zero_points: own(&case.zero_points),
        ..Case::default()
    })?;
    second.inputs.iter_mut().for_each(|slot| slot.name.insert_str(0, "dw_"));
    first.tags[2] = second.tags[2].clone();
    Ok(Job { next: Some(Box::new(second)), ..first })
}
