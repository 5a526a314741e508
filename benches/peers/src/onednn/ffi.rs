//! The part of oneDNN's C interface that the benchmark uses.

use std::ffi::{c_int, c_uint, c_void};

pub type Handle = *mut c_void;
pub type Dims = [i64; 12];
pub type Status = c_int;

pub const CPU: c_int = 1;
pub const F32: c_int = 3;
pub const S32: c_int = 4;
pub const S8: c_int = 5;
pub const U8: c_int = 6;
pub const TAG_ANY: c_int = 1;
/// For ranks 3, 4 and 5.
pub const TAGS_8C: [c_int; 3] = [69, 102, 142];
pub const TAGS_16C: [c_int; 3] = [56, 78, 121];
pub const FORWARD_TRAINING: c_int = 64;
pub const FORWARD_INFERENCE: c_int = 96;
pub const CONVOLUTION_AUTO: c_int = 3;
pub const DECONVOLUTION_DIRECT: c_int = 10;
pub const QUERY_IMPLEMENTATION: c_int = 8;
pub const QUERY_ARGUMENT_DESC: c_int = 255;
pub const IN_ORDER: c_uint = 1;
pub const ALLOCATE: Handle = usize::MAX as Handle;

pub const WEIGHTS: c_int = 33;
pub const WEIGHTS_SCALES: c_int = 4096 | WEIGHTS;

/// The number of each argument, by the name that jobs give it.
pub const ARGUMENTS: [(&str, c_int); 9] = [
    ("src", 1),
    ("dst", 17),
    ("weights", WEIGHTS),
    ("weights_scales", WEIGHTS_SCALES),
    ("bias", 41),
    ("diff_src", 129),
    ("diff_dst", 145),
    ("diff_weights", 161),
    ("diff_bias", 169),
];

#[repr(C)]
pub struct Argument(pub c_int, pub Handle);

macro_rules! convolution_functions {
    ($forward:ident, $backward_data:ident, $backward_weights:ident) => {
        unsafe extern "C" {
            pub fn $forward(
                out: &mut Handle,
                engine: Handle,
                pass: c_int,
                algorithm: c_int,
                src: Handle,
                weights: Handle,
                bias: Handle,
                dst: Handle,
                strides: &Dims,
                gaps: &Dims,
                left: &Dims,
                right: &Dims,
                attributes: Handle,
            ) -> Status;
            pub fn $backward_data(
                out: &mut Handle,
                engine: Handle,
                algorithm: c_int,
                src: Handle,
                weights: Handle,
                dst: Handle,
                strides: &Dims,
                gaps: &Dims,
                left: &Dims,
                right: &Dims,
                hint: Handle,
                attributes: Handle,
            ) -> Status;
            pub fn $backward_weights(
                out: &mut Handle,
                engine: Handle,
                algorithm: c_int,
                src: Handle,
                weights: Handle,
                bias: Handle,
                dst: Handle,
                strides: &Dims,
                gaps: &Dims,
                left: &Dims,
                right: &Dims,
                hint: Handle,
                attributes: Handle,
            ) -> Status;
        }
    };
}

convolution_functions!(
    dnnl_convolution_forward_primitive_desc_create,
    dnnl_convolution_backward_data_primitive_desc_create,
    dnnl_convolution_backward_weights_primitive_desc_create
);
convolution_functions!(
    dnnl_deconvolution_forward_primitive_desc_create,
    dnnl_deconvolution_backward_data_primitive_desc_create,
    dnnl_deconvolution_backward_weights_primitive_desc_create
);

#[link(name = "dnnl")]
unsafe extern "C" {
    pub safe fn dnnl_version() -> &'static [c_int; 3];
    pub fn dnnl_engine_create(out: &mut Handle, kind: c_int, index: usize) -> Status;
    pub fn dnnl_stream_create(out: &mut Handle, engine: Handle, flags: c_uint) -> Status;
    pub fn dnnl_primitive_attr_create(out: &mut Handle) -> Status;
    pub fn dnnl_primitive_attr_set_scales_mask(
        attributes: Handle,
        argument: c_int,
        mask: c_int,
    ) -> Status;
    pub fn dnnl_stream_wait(stream: Handle) -> Status;
    pub fn dnnl_memory_desc_create_with_tag(
        out: &mut Handle,
        rank: c_int,
        dims: &Dims,
        dtype: c_int,
        tag: c_int,
    ) -> Status;
    pub fn dnnl_memory_desc_create_with_strides(
        out: &mut Handle,
        rank: c_int,
        dims: &Dims,
        dtype: c_int,
        strides: &Dims,
    ) -> Status;
    pub fn dnnl_memory_create(
        out: &mut Handle,
        desc: Handle,
        engine: Handle,
        data: Handle,
    ) -> Status;
    pub fn dnnl_memory_destroy(memory: Handle) -> Status;
    pub fn dnnl_reorder_primitive_desc_create(
        out: &mut Handle,
        src: Handle,
        src_engine: Handle,
        dst: Handle,
        dst_engine: Handle,
        attributes: Handle,
    ) -> Status;
    pub fn dnnl_matmul_primitive_desc_create(
        out: &mut Handle,
        engine: Handle,
        src: Handle,
        weights: Handle,
        bias: Handle,
        dst: Handle,
        attributes: Handle,
    ) -> Status;
    pub fn dnnl_primitive_desc_query(
        desc: Handle,
        what: c_int,
        index: c_int,
        out: &mut Handle,
    ) -> Status;
    pub fn dnnl_primitive_desc_query_md(desc: Handle, what: c_int, index: c_int) -> Handle;
    pub fn dnnl_primitive_create(out: &mut Handle, desc: Handle) -> Status;
    pub fn dnnl_primitive_destroy(primitive: Handle) -> Status;
    pub fn dnnl_primitive_execute(
        primitive: Handle,
        stream: Handle,
        count: c_int,
        arguments: *const Argument,
    ) -> Status;
}
