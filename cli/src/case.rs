//! One problem with one value for each flag.

use std::fmt;

use anydnn::memory::{DType, Layout, MemoryDesc};
use anydnn::primitive::Algorithm;
use anyhow::{Context, Result, bail, ensure};

use crate::lacking::{self, is_lacking, need};
use crate::{flags, layout, post_ops};

/// The kind of primitive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Driver {
    /// `--conv`.
    #[default]
    Conv,
    /// `--deconv`.
    Deconv,
    /// `--matmul`.
    Matmul,
    /// `--ip`.
    InnerProduct,
    /// `--reorder`.
    Reorder,
}

impl Driver {
    /// Each driver with its flag.
    pub const FLAGS: &[(&str, Driver)] = &[
        ("--conv", Driver::Conv),
        ("--deconv", Driver::Deconv),
        ("--matmul", Driver::Matmul),
        ("--ip", Driver::InnerProduct),
        ("--reorder", Driver::Reorder),
    ];

    /// Its flag.
    pub fn flag(self) -> &'static str {
        name_of(Self::FLAGS, self)
    }

    /// Whether the problem flag `--name` means anything to it.
    pub fn takes(self, name: &str) -> bool {
        let has_passes = matches!(self, Driver::Conv | Driver::Deconv | Driver::InnerProduct);
        match name {
            "dt" | "sdt" | "ddt" | "stag" | "dtag" | "strides" | "attr-post-ops" => true,
            "attr-scales" | "attr-zero-points" => true,
            "cfg" => has_passes,
            "wtag" | "bia-dt" => self != Driver::Reorder,
            "dir" | "mb" => has_passes,
            "alg" => matches!(self, Driver::Conv | Driver::Deconv),
            "bia_mask" => self == Driver::Matmul,
            _ => flags::BEYOND_US.iter().any(|flag| flag.0 == name),
        }
    }
}

/// The pass, and whether it has a bias even without `--bia-dt`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Direction {
    /// `FWD_B`.
    #[default]
    ForwardBias,
    /// `FWD_D`.
    Forward,
    /// `FWD_I`.
    Inference,
    /// `BWD_D`.
    BackwardData,
    /// `BWD_W`.
    BackwardWeights,
    /// `BWD_WB`.
    BackwardWeightsBias,
}

impl Direction {
    const NAMES: &[(&str, Direction)] = &[
        ("FWD_B", Direction::ForwardBias),
        ("FWD_D", Direction::Forward),
        ("FWD_I", Direction::Inference),
        ("BWD_D", Direction::BackwardData),
        ("BWD_W", Direction::BackwardWeights),
        ("BWD_WB", Direction::BackwardWeightsBias),
    ];

    /// benchdnn's name for it.
    pub fn name(self) -> &'static str {
        name_of(Self::NAMES, self)
    }

    /// Which of the source, the weights and the destination the pass writes.
    pub fn written(self) -> usize {
        match self {
            Direction::BackwardData => 0,
            Direction::BackwardWeights | Direction::BackwardWeightsBias => 1,
            Direction::ForwardBias | Direction::Forward | Direction::Inference => 2,
        }
    }
}

const ALGORITHMS: &[(&str, Algorithm)] = &[
    ("auto", Algorithm::Auto),
    ("direct", Algorithm::Direct),
    ("winograd", Algorithm::Winograd),
    ("wino", Algorithm::Winograd),
];

fn name_of<T: PartialEq>(names: &[(&'static str, T)], value: T) -> &'static str {
    names.iter().find(|entry| entry.1 == value).map_or("", |entry| entry.0)
}

fn named<T: Copy>(names: &[(&str, T)], name: &str) -> Result<T> {
    match names.iter().find(|entry| entry.0.eq_ignore_ascii_case(name)) {
        Some(entry) => Ok(entry.1),
        None => bail!(
            "expected one of {}, got {name:?}",
            names.iter().map(|entry| entry.0).collect::<Vec<_>>().join(", ")
        ),
    }
}

/// A problem and its flags.
#[derive(Clone, Debug, Default)]
pub struct Case {
    /// The kind of primitive.
    pub driver: Driver,
    /// The problem as it was written.
    pub descriptor: String,
    /// The file and line that it came from.
    pub origin: Option<String>,
    /// The pass.
    pub direction: Direction,
    /// The types of the source, the weights and the destination.
    pub dtypes: [DType; 3],
    /// The type of the bias, if it was given.
    pub bias_dtype: Option<DType>,
    /// The axes of the destination that a matmul's bias has, a bit for each, if they were given.
    pub bias_mask: Option<usize>,
    /// The tags of the source, the weights and the destination, where they are not `any`.
    pub tags: [Option<String>; 3],
    /// The strides as `--strides` takes them, or nothing.
    pub strides: String,
    /// The batch to use instead of the problem's, or 0.
    pub batch: usize,
    /// A convolution's algorithm.
    pub algorithm: Algorithm,
    /// The post-ops as they were written.
    pub post_ops: String,
    /// The scales as they were written.
    pub scales: String,
    /// The zero points as they were written.
    pub zero_points: String,
    /// Flags whose values ask for what we lack, each with the reason.
    pub lacking: Vec<(String, String)>,
    /// `--impl`: the kernel's name must contain one of these, if there are any.
    pub wanted_kernels: Vec<String>,
    /// `--skip-impl`: it must contain none of these.
    pub skipped_kernels: Vec<String>,
}

impl Case {
    /// Sets the problem flag `--name` to one value. An empty one leaves the default.
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<()> {
        if value.is_empty() {
            return Ok(());
        }
        match self.set_supported(name, value) {
            Err(error) if is_lacking(&error) => {
                self.lacking.push((format!("--{name}={value}"), error.to_string()))
            }
            result => result?,
        }
        Ok(())
    }

    fn set_supported(&mut self, name: &str, value: &str) -> Result<()> {
        if let Some((_, what)) = flags::BEYOND_US.iter().find(|flag| flag.0 == name) {
            return flags::check_beyond_us(name, what, value);
        }
        let tag = || (value != "any").then(|| value.to_owned());
        match name {
            "dir" => self.direction = named(Direction::NAMES, value)?,
            "dt" => {
                self.dtypes =
                    match value.split(':').map(lacking::dtype).collect::<Result<Vec<DType>>>()?[..]
                    {
                        [all] => [all; 3],
                        [src, weights, dst] => [src, weights, dst],
                        _ => bail!("expected one type or SRC:WEIGHTS:DST, got {value:?}"),
                    }
            }
            // The old spelling of `--dt`, as in `u8s8f32`.
            "cfg" => {
                need!(!value.ends_with("_wino"), "it is a way to check Winograd; use --alg");
                let types = value
                    .as_bytes()
                    .chunk_by(|last, next| !last.is_ascii_digit() || next.is_ascii_digit());
                self.set_supported(
                    "dt",
                    &Vec::from_iter(types.map(String::from_utf8_lossy)).join(":"),
                )?
            }
            "sdt" => self.dtypes[0] = lacking::dtype(value)?,
            "ddt" => self.dtypes[2] = lacking::dtype(value)?,
            "attr-scales" => self.scales = value.into(),
            "attr-zero-points" => self.zero_points = value.into(),
            "bia-dt" => {
                self.bias_dtype = (value != "undef").then(|| lacking::dtype(value)).transpose()?
            }
            "bia_mask" => match value.parse() {
                Ok(mask) => self.bias_mask = Some(mask),
                Err(_) => bail!("expected a number with a bit for each axis, got {value:?}"),
            },
            "strides" => self.strides = value.to_owned(),
            "stag" => self.tags[0] = tag(),
            "wtag" => self.tags[1] = tag(),
            "dtag" => self.tags[2] = tag(),
            "mb" => match value.parse() {
                Ok(batch) => self.batch = batch,
                Err(_) => bail!("expected a batch size, got {value:?}"),
            },
            "alg" => self.algorithm = named(ALGORITHMS, value)?,
            "attr-post-ops" => self.post_ops = post_ops::with_usual_parameters(value),
            _ => bail!("there is no such flag"),
        }
        Ok(())
    }

    /// The type of the bias or of its gradient, if the pass has one.
    pub fn bias(&self) -> Option<DType> {
        let [_, weights, dst] = self.dtypes;
        let like = |written: DType| {
            Some(if weights.is_float() && written.is_float() { written } else { DType::F32 })
        };
        match (self.driver, self.direction) {
            (Driver::Reorder, _) | (_, Direction::BackwardData) => None,
            (Driver::Matmul, _) => self.bias_dtype,
            (_, Direction::ForwardBias) => self.bias_dtype.or(like(dst)),
            (_, Direction::BackwardWeightsBias) => self.bias_dtype.or(like(weights)),
            _ => self.bias_dtype,
        }
    }

    /// The strides of the source (0), the weights (1) or the destination (2), or nothing.
    fn strides_of(&self, tensor: usize) -> Result<&str> {
        let parts: Vec<&str> = self.strides.split(':').collect();
        Ok(match (self.driver, &parts[..]) {
            (_, [""]) => "",
            (Driver::Reorder, &[src, dst]) => [src, "", dst][tensor],
            (Driver::Reorder, _) => bail!("--strides: expected SRC:DST, got {:?}", self.strides),
            (_, [_, _, _]) => parts[tensor],
            _ => bail!("--strides: expected SRC:WEIGHTS:DST, got {:?}", self.strides),
        })
    }

    /// The descriptor of a tensor of `dims`, if a tag or strides fix it.
    pub(crate) fn fixed_desc(&self, tensor: usize, dims: &[usize]) -> Result<Option<MemoryDesc>> {
        let (name, flag) = [("src", "--stag"), ("weights", "--wtag"), ("dst", "--dtag")][tensor];
        let tag = self.tags[tensor].as_deref();
        let strides = self.strides_of(tensor)?;
        ensure!(
            strides.is_empty() || tag.is_none_or(layout::is_blocked),
            "{name} has both {flag} and --strides; give one"
        );
        if tag.is_none() && strides.is_empty() {
            return Ok(None);
        }
        layout::desc(dims, self.dtypes[tensor], tag.unwrap_or("abx"), strides)
            .map(Some)
            .context(name)
    }

    /// What to ask a primitive for, for a source, weights and a destination of `dims`.
    pub(crate) fn layouts(&self, dims: [&[usize]; 3]) -> Result<[Layout; 3]> {
        let layout = |tensor: usize| -> Result<Layout> {
            // A tag goes as it is, so that grouped weights may leave out their group axis.
            if self.strides_of(tensor)?.is_empty() {
                return Ok(self.tag(tensor).into());
            }
            Ok(self.fixed_desc(tensor, dims[tensor])?.map_or(Layout::ANY, Layout::from))
        };
        Ok([layout(0)?, layout(1)?, layout(2)?])
    }

    /// The tag of the source (0), the weights (1) or the destination (2).
    pub fn tag(&self, tensor: usize) -> &str {
        self.tags[tensor].as_deref().unwrap_or("any")
    }

    /// The types, as `--dt` takes them.
    pub fn dtypes_text(&self) -> String {
        let [src, weights, dst] = self.dtypes;
        if src == weights && src == dst {
            format!("{src:#}")
        } else {
            format!("{src:#}:{weights:#}:{dst:#}")
        }
    }

    /// Why `--impl` or `--skip-impl` rules out the kernel of this `name`, if one does.
    pub(crate) fn rules_out(&self, name: &str) -> Option<String> {
        let is_among = |parts: &[String]| parts.iter().any(|part| name.contains(part));
        if is_among(&self.skipped_kernels) {
            return Some(format!("--skip-impl rules out {name}"));
        }
        (!self.wanted_kernels.is_empty() && !is_among(&self.wanted_kernels))
            .then(|| format!("--impl rules out {name}"))
    }

    /// The problem's name if it has one, else all of it.
    pub fn name(&self) -> &str {
        self.descriptor.split_once('n').map_or(&self.descriptor, |(_, name)| name.trim_matches('"'))
    }
}

/// The arguments that run it again.
impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.driver.flag())?;
        let flags = [
            (
                "dir",
                (self.direction != Direction::default()).then(|| self.direction.name().to_owned()),
            ),
            ("dt", (self.dtypes != [DType::F32; 3]).then(|| self.dtypes_text())),
            ("bia-dt", self.bias_dtype.map(|dtype| format!("{dtype:#}"))),
            ("bia_mask", self.bias_mask.map(|mask| mask.to_string())),
            ("stag", self.tags[0].clone()),
            ("wtag", self.tags[1].clone()),
            ("dtag", self.tags[2].clone()),
            ("strides", (!self.strides.is_empty()).then(|| self.strides.clone())),
            (
                "alg",
                (self.algorithm != Algorithm::Auto)
                    .then(|| name_of(ALGORITHMS, self.algorithm).to_owned()),
            ),
            ("mb", (self.batch > 0).then(|| self.batch.to_string())),
            ("attr-post-ops", (!self.post_ops.is_empty()).then(|| self.post_ops.clone())),
            ("attr-scales", (!self.scales.is_empty()).then(|| self.scales.clone())),
            ("attr-zero-points", (!self.zero_points.is_empty()).then(|| self.zero_points.clone())),
        ];
        for (name, value) in flags {
            value.map_or(Ok(()), |value| write!(f, " --{name}={value}"))?;
        }
        self.lacking.iter().try_for_each(|(flag, _)| write!(f, " {flag}"))?;
        write!(f, " {}", self.descriptor)
    }
}
