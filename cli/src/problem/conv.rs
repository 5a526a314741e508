//! Convolution and deconvolution descriptors, with benchdnn's rules for what is left out.

use std::fmt;

use anydnn::primitive::Conv;
use anyhow::{Context, Result, ensure};

use super::grammar::{spatial_axes, values};

/// One spatial axis, in benchdnn's terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConvAxis {
    /// The source's size.
    pub input: usize,
    /// The destination's size.
    pub output: usize,
    /// The number of taps.
    pub kernel: usize,
    /// The stride.
    pub stride: usize,
    /// The gaps between taps: 0 is dense.
    pub gaps: usize,
    /// The padding before the axis.
    pub left: usize,
    /// The padding after it, which may be negative.
    pub right: i64,
}

/// A descriptor with everything deduced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConvProblem {
    /// Whether it is a deconvolution.
    pub transposed: bool,
    /// The number of groups, if the weights have a group axis.
    pub groups: Option<usize>,
    /// The batch.
    pub batch: usize,
    /// The source's channels.
    pub input_channels: usize,
    /// The destination's channels.
    pub output_channels: usize,
    /// 1 to 3 spatial axes.
    pub axes: Vec<ConvAxis>,
}

const KEYS: [&str; 22] = [
    "g", "mb", "ic", "oc", //
    "id", "od", "kd", "sd", "pd", "dd", //
    "ih", "oh", "kh", "sh", "ph", "dh", //
    "iw", "ow", "kw", "sw", "pw", "dw",
];

impl ConvProblem {
    /// Reads `descriptor`. A `batch` other than 0 replaces its own.
    pub fn parse(descriptor: &str, transposed: bool, batch: usize) -> Result<ConvProblem> {
        let [groups, own_batch, inputs, outputs, spatial @ ..] = values(descriptor, KEYS)?;
        let positive = |key: &str, value: Option<i64>| {
            value
                .filter(|&value| value > 0)
                .map(|value| value as usize)
                .with_context(|| format!("{key} must be given, and positive"))
        };
        let axis =
            |index: usize, name: char| deduce(spatial.as_chunks().0[index], name, transposed);
        let axes = spatial_axes([axis(0, 'd')?, axis(1, 'h')?, axis(2, 'w')?])?;
        ensure!(!axes.is_empty(), "there is no spatial axis; give at least iw and kw");
        let problem = ConvProblem {
            transposed,
            groups: groups.map(|groups| positive("g", Some(groups))).transpose()?,
            batch: if batch > 0 { batch } else { own_batch.unwrap_or(2) as usize },
            input_channels: positive("ic", inputs)?,
            output_channels: positive("oc", outputs)?,
            axes,
        };
        let (g, ic, oc) =
            (problem.groups.unwrap_or(1), problem.input_channels, problem.output_channels);
        ensure!(
            ic % g == 0 && oc % g == 0,
            "the groups g{g} must divide the channels ic{ic} and oc{oc}"
        );
        Ok(problem)
    }

    fn each(&self, value: impl Fn(&ConvAxis) -> usize) -> Vec<usize> {
        self.axes.iter().map(value).collect()
    }

    /// The dims of the source, the weights and the destination.
    pub fn dims(&self) -> [Vec<usize>; 3] {
        let groups = self.groups.unwrap_or(1);
        let channels = [self.output_channels / groups, self.input_channels / groups];
        [
            [vec![self.batch, self.input_channels], self.each(|axis| axis.input)].concat(),
            [self.groups.as_slice(), &channels, &self.each(|axis| axis.kernel)].concat(),
            [vec![self.batch, self.output_channels], self.each(|axis| axis.output)].concat(),
        ]
    }

    /// The multiply-adds of one pass, padding included.
    pub fn products(&self) -> f64 {
        let [src, weights, dst] = self.dims();
        let windows = &if self.transposed { src } else { dst }[2..];
        weights.iter().chain(windows).chain([&self.batch]).map(|&size| size as f64).product()
    }

    /// The same problem in the library's terms.
    pub fn to_conv(&self) -> Conv {
        let [src, weights, _] = self.dims();
        let conv = match self.transposed {
            // A deconvolution's negative padding is what PyTorch calls output padding.
            true => Conv::transposed(src, weights)
                .output_padding(self.each(|axis| (-axis.right).max(0) as usize)),
            // A convolution's is input that no window reaches.
            false => Conv::new(src, weights),
        };
        conv.stride(self.each(|axis| axis.stride))
            .dilation(self.each(|axis| axis.gaps + 1))
            .padding_per_side(
                self.each(|axis| axis.left),
                self.each(|axis| axis.right.max(0) as usize),
            )
    }
}

/// In benchdnn's order, in which axes that are all alike are given once, and defaults not at all.
impl fmt::Display for ConvProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown =
            if self.axes.iter().all(|axis| *axis == self.axes[0]) { 1 } else { self.axes.len() };
        let key = |key: char, default: Option<usize>, value: fn(&ConvAxis) -> usize| -> String {
            let axes = self.axes.iter().zip("dhw"[3 - self.axes.len()..].chars()).take(shown);
            let is_given = self.axes.iter().any(|axis| Some(value(axis)) != default);
            axes.filter(|_| is_given)
                .map(|(axis, name)| format!("{key}{name}{}", value(axis)))
                .collect()
        };
        self.groups.map_or(Ok(()), |groups| write!(f, "g{groups}"))?;
        write!(
            f,
            "mb{}ic{}{}",
            self.batch,
            self.input_channels,
            key('i', None, |axis| axis.input)
        )?;
        write!(
            f,
            "oc{}{}{}",
            self.output_channels,
            key('o', None, |axis| axis.output),
            key('k', None, |axis| axis.kernel)
        )?;
        write!(
            f,
            "{}{}{}",
            key('s', Some(1), |axis| axis.stride),
            key('p', None, |axis| axis.left),
            key('d', Some(0), |axis| axis.gaps)
        )
    }
}

/// One axis from its six keys, or `None` if it is absent.
fn deduce(
    [i, o, k, s, p, d]: [Option<i64>; 6],
    name: char,
    transposed: bool,
) -> Result<Option<ConvAxis>> {
    let (stride, [input, output, kernel, gaps]) =
        (s.unwrap_or(1), [i, o, k, d].map(|value| value.unwrap_or(0)));
    ensure!(stride > 0, "the stride s{name} must be positive");
    if stride == 1 && [input, output, kernel, gaps, p.unwrap_or(0)] == [0; 5] {
        return Ok(None);
    }
    ensure!(input > 0 && kernel > 0, "i{name} and k{name} must both be given, and positive");
    let window = (kernel - 1) * (gaps + 1) + 1;
    let total_padding = |output: i64| match transposed {
        true => (input - 1) * stride + window - output,
        false => (output - 1) * stride + window - input,
    };
    let (output, left) = match (output, p.unwrap_or(0)) {
        (0, left) if transposed => ((input - 1) * stride + window - 2 * left, left),
        (0, left) => ((input - window + 2 * left) / stride + 1, left),
        _ => (output, p.unwrap_or(total_padding(output) / 2)),
    };
    ensure!(
        output > 0,
        "the output o{name} would be {output}: the kernel or the padding is too large"
    );
    ensure!(
        left >= 0,
        "the padding p{name} would be {left}: the sizes i{name}{input} and o{name}{output} do not fit"
    );
    let right = total_padding(output) - left;
    let most_unused = if transposed { stride.max(gaps + 1) } else { stride };
    ensure!(
        right > -most_unused,
        "the right padding of axis {name} would be {right}: the sizes i{name}{input} and o{name}{output} do not fit"
    );
    let [input, output, kernel, stride, gaps, left] =
        [input, output, kernel, stride, gaps, left].map(|value| value as usize);
    Ok(Some(ConvAxis { input, output, kernel, stride, gaps, left, right }))
}
