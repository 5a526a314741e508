//! oneDNN as a contender. Its data is put in the layouts that it chose before any timing.
//! Descriptors are small, and are never freed.

mod ffi;

use std::ffi::CStr;
use std::ptr::null_mut;

use anydnn::memory::{DType, MemoryDesc};
use anydnn_cli::case::{Case, Direction, Driver};
use anydnn_cli::job::{Job, Slot};
use anydnn_cli::problem::{self, ConvAxis, ConvProblem};
use anyhow::{Result, ensure};
use ffi::*;

use crate::contest::Contender;

/// Calls a function that returns a new handle through its first argument.
macro_rules! create {
    ($function:ident($($argument:expr),*)) => {{
        let mut handle = null_mut();
        // SAFETY: every handle in this module comes from oneDNN, and is alive or null where allowed.
        let status = unsafe { $function(&mut handle, $($argument),*) };
        ensure!(status == 0, "{} failed with status {status}", stringify!($function));
        handle
    }};
}

pub fn version() -> String {
    dnnl_version().map(|part| part.to_string()).join(".")
}

fn dims(values: impl IntoIterator<Item = i64>) -> Dims {
    let mut values = values.into_iter();
    std::array::from_fn(|_| values.next().unwrap_or(0))
}

fn desc(sizes: &[usize], tag: &str, dtype: DType) -> Result<Handle> {
    let dtype = match dtype {
        DType::F32 => F32,
        DType::I32 => S32,
        DType::I8 => S8,
        DType::U8 => U8,
        _ => anyhow::bail!("the benchmark cannot give oneDNN {dtype}"),
    };
    let convert = |values: &[usize]| dims(values.iter().map(|&value| value as i64));
    let (rank, sizes_for_c) = (sizes.len() as i32, convert(sizes));
    let known = match tag {
        "any" => Some(TAG_ANY),
        "aBx8b" => Some(TAGS_8C[sizes.len() - 3]),
        "aBx16b" | "aBcd16b" => Some(TAGS_16C[sizes.len() - 3]),
        _ => None,
    };
    if let Some(tag) = known {
        return Ok(create!(dnnl_memory_desc_create_with_tag(rank, &sizes_for_c, dtype, tag)));
    }
    let ours = MemoryDesc::new(sizes, DType::F32, tag)?;
    ensure!(ours.inner_blocks().len() == 0, "the benchmark cannot give oneDNN the tag {tag}");
    let strides = convert(ours.strides());
    Ok(create!(dnnl_memory_desc_create_with_strides(rank, &sizes_for_c, dtype, &strides)))
}

/// Of the source, the weights and the destination.
fn descs(case: &Case, dims: &[Vec<usize>; 3]) -> Result<[Handle; 3]> {
    let of = |tensor: usize| desc(&dims[tensor], case.tag(tensor), case.dtypes[tensor]);
    Ok([of(0)?, of(1)?, of(2)?])
}

/// `channels` has a bit for each axis of the weights that counts the output channels.
fn attributes(case: &Case, channels: i32) -> Result<Handle> {
    ensure!(
        ["", "wei:per_oc"].contains(&case.scales.as_str()) && case.zero_points.is_empty(),
        "the benchmark can give oneDNN no zero points, and only the scales wei:per_oc"
    );
    let attributes = create!(dnnl_primitive_attr_create());
    if !case.scales.is_empty() {
        // SAFETY: the attributes were just made.
        let status = unsafe { dnnl_primitive_attr_set_scales_mask(attributes, WEIGHTS, channels) };
        ensure!(status == 0, "oneDNN refused the scales");
    }
    Ok(attributes)
}

fn convolution(case: &Case, engine: Handle) -> Result<Handle> {
    let problem = ConvProblem::parse(&case.descriptor, case.driver == Driver::Deconv, case.batch)?;
    let sizes = problem.dims();
    let [src, weights, dst] = descs(case, &sizes)?;
    let attributes = attributes(case, if sizes[1].len() > sizes[0].len() { 3 } else { 1 })?;
    let bias =
        case.bias().map_or(Ok(null_mut()), |dtype| desc(&[problem.output_channels], "a", dtype))?;
    let each = |value: fn(&ConvAxis) -> i64| dims(problem.axes.iter().map(value));
    let (strides, gaps) = (&each(|axis| axis.stride as i64), &each(|axis| axis.gaps as i64));
    let (left, right) = (&each(|axis| axis.left as i64), &each(|axis| axis.right));
    let pass = if case.direction == Direction::Inference || !case.dtypes[0].is_float() {
        FORWARD_INFERENCE
    } else {
        FORWARD_TRAINING
    };
    macro_rules! passes {
        ($algorithm:expr, $forward:ident, $data:ident, $weights:ident) => {{
            let hint = create!($forward(
                engine, pass, $algorithm, src, weights, bias, dst, strides, gaps, left, right,
                attributes
            ));
            match case.direction.written() {
                0 => create!($data(
                    engine,
                    $algorithm,
                    src,
                    weights,
                    dst,
                    strides,
                    gaps,
                    left,
                    right,
                    hint,
                    null_mut()
                )),
                1 => create!($weights(
                    engine,
                    $algorithm,
                    src,
                    weights,
                    bias,
                    dst,
                    strides,
                    gaps,
                    left,
                    right,
                    hint,
                    null_mut()
                )),
                _ => hint,
            }
        }};
    }
    Ok(match problem.transposed {
        false => passes!(
            CONVOLUTION_AUTO,
            dnnl_convolution_forward_primitive_desc_create,
            dnnl_convolution_backward_data_primitive_desc_create,
            dnnl_convolution_backward_weights_primitive_desc_create
        ),
        true => passes!(
            DECONVOLUTION_DIRECT,
            dnnl_deconvolution_forward_primitive_desc_create,
            dnnl_deconvolution_backward_data_primitive_desc_create,
            dnnl_deconvolution_backward_weights_primitive_desc_create
        ),
    })
}

fn reorder(src: Handle, dst: Handle, engine: Handle) -> Result<Handle> {
    Ok(create!(dnnl_reorder_primitive_desc_create(src, engine, dst, engine, null_mut())))
}

/// A primitive with its memory.
pub struct Primitive {
    engine: Handle,
    stream: Handle,
    desc: Handle,
    primitive: Handle,
    arguments: Vec<Argument>,
    outputs: Vec<Slot>,
}

impl Primitive {
    /// The primitive for `case`, holding `inputs`, which are those of `job` in row-major order.
    pub fn new(case: &Case, job: &Job, inputs: &[Vec<f32>]) -> Result<Primitive> {
        ensure!(case.post_ops.is_empty(), "the benchmark cannot give oneDNN post-ops");
        ensure!(case.strides.is_empty(), "the benchmark cannot give oneDNN strides");
        let engine = create!(dnnl_engine_create(CPU, 0));
        let primitive_desc = match case.driver {
            Driver::Conv | Driver::Deconv => convolution(case, engine)?,
            Driver::Matmul => {
                let sizes = problem::matmul_dims(&case.descriptor)?;
                let [src, weights, dst] = descs(case, &sizes)?;
                let attributes = attributes(case, 1 << (sizes[1].len() - 1))?;
                ensure!(
                    case.bias_dtype.is_none(),
                    "the benchmark cannot give oneDNN's matmul a bias"
                );
                create!(dnnl_matmul_primitive_desc_create(
                    engine,
                    src,
                    weights,
                    null_mut(),
                    dst,
                    attributes
                ))
            }
            Driver::InnerProduct => anyhow::bail!("time an inner product as a --matmul"),
            Driver::Reorder => {
                let sizes = problem::dims(&case.descriptor)?;
                let of = |tensor: usize| desc(&sizes, case.tag(tensor), case.dtypes[tensor]);
                reorder(of(0)?, of(2)?, engine)?
            }
        };
        let mut primitive = Primitive::empty(engine, primitive_desc)?;
        primitive.outputs = job.outputs.clone();
        for slot in job.inputs.iter().chain(&job.outputs) {
            let (number, desc) = primitive.argument(slot)?;
            primitive
                .arguments
                .push(Argument(number, create!(dnnl_memory_create(desc, engine, ALLOCATE))));
        }
        for (slot, values) in job.inputs.iter().zip(inputs) {
            primitive.exchange(slot, &mut values.clone(), true)?;
        }
        Ok(primitive)
    }

    fn empty(engine: Handle, desc: Handle) -> Result<Primitive> {
        let (stream, primitive) =
            (create!(dnnl_stream_create(engine, IN_ORDER)), create!(dnnl_primitive_create(desc)));
        Ok(Primitive {
            engine,
            stream,
            desc,
            primitive,
            arguments: Vec::new(),
            outputs: Vec::new(),
        })
    }

    /// The number of `slot`'s argument, and the layout that oneDNN has for it.
    fn argument(&self, slot: &Slot) -> Result<(i32, Handle)> {
        let (_, number) = ARGUMENTS
            .into_iter()
            .find(|known| known.0 == slot.name)
            .expect("a tensor that oneDNN has");
        if number == WEIGHTS_SCALES {
            return Ok((number, desc(&[slot.desc.element_count()], "a", DType::F32)?));
        }
        // SAFETY: the primitive descriptor is alive.
        Ok((number, unsafe {
            dnnl_primitive_desc_query_md(self.desc, QUERY_ARGUMENT_DESC, number)
        }))
    }

    fn execute(&self, arguments: &[Argument]) {
        // SAFETY: the handles are alive, and each memory was made for its argument's descriptor.
        let status = unsafe {
            dnnl_primitive_execute(
                self.primitive,
                self.stream,
                arguments.len() as i32,
                arguments.as_ptr(),
            ) | dnnl_stream_wait(self.stream)
        };
        assert_eq!(status, 0, "oneDNN failed to execute");
    }

    /// Copies row-major `values` into `slot`'s memory, or out of it.
    fn exchange(&self, slot: &Slot, values: &mut [f32], inward: bool) -> Result<()> {
        assert_eq!(values.len(), slot.desc.element_count());
        let (number, own_desc) = self.argument(slot)?;
        let plain_desc = if number == WEIGHTS_SCALES {
            own_desc
        } else {
            desc(slot.desc.dims(), "abx", DType::F32)?
        };
        let own = self
            .arguments
            .iter()
            .find(|argument| argument.0 == number)
            .expect("memory for each tensor")
            .1;
        let plain =
            create!(dnnl_memory_create(plain_desc, self.engine, values.as_mut_ptr().cast()));
        let (from, to) = if inward {
            ((plain_desc, plain), (own_desc, own))
        } else {
            ((own_desc, own), (plain_desc, plain))
        };
        let arguments = [Argument(ARGUMENTS[0].1, from.1), Argument(ARGUMENTS[1].1, to.1)];
        Primitive::empty(self.engine, reorder(from.0, to.0, self.engine)?)?.execute(&arguments);
        Ok(())
    }
}

impl Contender for Primitive {
    fn name(&self) -> String {
        let mut text = null_mut();
        // SAFETY: this query gives a C string that lives as long as the descriptor.
        let implementation = unsafe {
            assert_eq!(dnnl_primitive_desc_query(self.desc, QUERY_IMPLEMENTATION, 0, &mut text), 0);
            CStr::from_ptr(text.cast())
        };
        format!("oneDNN({})", implementation.to_string_lossy())
    }

    fn run(&mut self) {
        self.execute(&self.arguments);
    }

    fn results(&self) -> Result<Vec<Vec<f32>>> {
        let result = |slot: &Slot| {
            let mut values = vec![0.0; slot.desc.element_count()];
            self.exchange(slot, &mut values, false).map(|()| values)
        };
        self.outputs.iter().map(result).collect()
    }
}

impl Drop for Primitive {
    fn drop(&mut self) {
        // SAFETY: these handles belong to `self` alone.
        unsafe {
            self.arguments.iter().for_each(|argument| _ = dnnl_memory_destroy(argument.1));
            dnnl_primitive_destroy(self.primitive);
        }
    }
}
