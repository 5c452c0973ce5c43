"""The parts of TFLite's `schema.fbs` that we read without its generated code. A test holds them to LiteRT's."""

from typing import NamedTuple

_OPERATORS = """
ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP FLOOR
FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM
MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS
SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND
TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT
LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL
LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW
ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV
REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS
SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG
ROUND HARD_SWISH IF WHILE NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM
BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS
HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE
ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE
RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST
BITWISE_XOR RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM
STABLEHLO_RESHAPE STABLEHLO_CLAMP STABLEHLO_CONCATENATE STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE
STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL
STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER
STABLEHLO_RSQRT STABLEHLO_SELECT STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT
STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA STABLEHLO_DOT_GENERAL
STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE DILATE
STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT STABLEHLO_CASE
"""
_TYPES = """
float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128 uint64 resource variant uint32
uint16 int4 bfloat16 int2 uint4 float8_e4m3fn float8_e5m2
"""

OPERATORS = tuple(_OPERATORS.split())
"""By builtin code."""
TYPES = tuple(_TYPES.split())
"""By number."""
REDUCTIONS = ("MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "SUM")
SAME, VALID = 0, 1
"""The values of the option `padding`."""
ACTIVATIONS = {1: "RELU", 2: "RELU_N1_TO_1", 3: "RELU6"}
"""By the value of the option `fused_activation_function`."""


class Field(NamedTuple):
    name: str
    format: str = "i"
    """As `struct` writes it."""
    default: int = 0


class Options(NamedTuple):
    """A table of an operator's options."""

    number: int
    name: str
    fields: tuple[Field | None, ...]
    """By slot, as far as the last that we need."""


_PADDING, _ACTIVATION = Field("padding", "b"), Field("fused_activation_function", "b")
_STRIDES = Field("stride_w"), Field("stride_h")
_DILATIONS = Field("dilation_w_factor", "i", 1), Field("dilation_h_factor", "i", 1)
_FLAGS = Field("align_corners", "?"), Field("half_pixel_centers", "?")
_ASYMMETRIC, _BIAS_TYPE = Field("asymmetric_quantize_inputs", "?"), Field("quantized_bias_type", "b")
_MASKS = tuple(Field(f"{name}_mask") for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis"))
_REDUCER = Options(27, "Reducer", (Field("keep_dims", "?"),))
_POOL = Options(5, "Pool2D", (_PADDING, *_STRIDES, Field("filter_width"), Field("filter_height"), _ACTIVATION))

OPTIONS = {
    "ADD": Options(11, "Add", (_ACTIVATION,)),
    "ARG_MAX": Options(40, "ArgMax", (Field("output_type", "b"),)),
    "ARG_MIN": Options(57, "ArgMin", (Field("output_type", "b"),)),
    "AVERAGE_POOL_2D": _POOL,
    "BATCH_MATMUL": Options(101, "BatchMatMul", (Field("adj_x", "?"), Field("adj_y", "?"), _ASYMMETRIC)),
    "CONCATENATION": Options(10, "Concatenation", (Field("axis"), _ACTIVATION)),
    "CONV_2D": Options(1, "Conv2D", (_PADDING, *_STRIDES, _ACTIVATION, *_DILATIONS, _BIAS_TYPE)),
    "CONV_3D": Options(
        106, "Conv3D", (_PADDING, None, *_STRIDES, _ACTIVATION, Field("dilation_d_factor", "i", 1), *_DILATIONS)
    ),
    "DEPTHWISE_CONV_2D": Options(
        2, "DepthwiseConv2D", (_PADDING, *_STRIDES, Field("depth_multiplier"), _ACTIVATION, *_DILATIONS)
    ),
    "DEPTH_TO_SPACE": Options(94, "DepthToSpace", (Field("block_size"),)),
    "DIV": Options(29, "Div", (_ACTIVATION,)),
    "FULLY_CONNECTED": Options(
        8,
        "FullyConnected",
        (_ACTIVATION, Field("weights_format", "b"), Field("keep_num_dims", "?"), _ASYMMETRIC, _BIAS_TYPE),
    ),
    "GATHER": Options(23, "Gather", (Field("axis"), Field("batch_dims"))),
    "GELU": Options(116, "Gelu", (Field("approximate", "?"),)),
    "L2_NORMALIZATION": Options(12, "L2Norm", (_ACTIVATION,)),
    "L2_POOL_2D": _POOL,
    "LEAKY_RELU": Options(75, "LeakyRelu", (Field("alpha", "f"),)),
    "MAX_POOL_2D": _POOL,
    **dict.fromkeys(REDUCTIONS, _REDUCER),
    "MIRROR_PAD": Options(77, "MirrorPad", (Field("mode", "b"),)),
    "MUL": Options(21, "Mul", (_ACTIVATION,)),
    "PACK": Options(59, "Pack", (Field("values_count"), Field("axis"))),
    "RESIZE_BILINEAR": Options(15, "ResizeBilinear", (None, None, *_FLAGS)),
    "RESIZE_NEAREST_NEIGHBOR": Options(74, "ResizeNearestNeighbor", _FLAGS),
    "SOFTMAX": Options(9, "Softmax", (Field("beta", "f"),)),
    "SPACE_TO_DEPTH": Options(19, "SpaceToDepth", (Field("block_size"),)),
    "STRIDED_SLICE": Options(32, "StridedSlice", (*_MASKS, Field("offset", "?"))),
    "SUB": Options(28, "Sub", (_ACTIVATION,)),
    "TRANSPOSE_CONV": Options(49, "TransposeConv", (_PADDING, *_STRIDES, _ACTIVATION, _BIAS_TYPE)),
    "UNPACK": Options(64, "Unpack", (Field("num"), Field("axis"))),
}
"""By operator."""
