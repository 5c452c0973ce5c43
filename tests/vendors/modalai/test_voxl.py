from tests.boards import judge
from tests.models import TfliteModel
from tests.random_graphs import Case
from tests.toolchains.test_logs import one, proved
from toolchains.placement.predict import predict

SHAPE = (1, 4, 4, 4)


def test_a_board_is_named_only_where_the_log_hints_at_it(logs):
    assert "voxl2-nnapi" in one(logs["voxl2-nnapi-yolo11"]).refusals[0].fix
    assert "voxl" not in str(one(logs["voxl2-old-runtime"]))
    assert "older than 2.3" in proved(one(logs["voxl2-old-runtime"]))


def test_a_delegate_with_a_limit_keeps_its_largest_partitions():
    model = TfliteModel()
    tensor = model.conv(model.input(SHAPE), SHAPE)
    tensor = model.conv(model.op("ROUND", [tensor], SHAPE), SHAPE)
    model.conv(model.conv(tensor, SHAPE), SHAPE, "y")
    unlimited, limited = (predict(model.graph(), judge(name)).placement for name in ("voxl2-nnapi", "voxl2-gpu"))
    assert (unlimited["partitions"], unlimited["cpu_ops"], unlimited["mac_share"]) == (2, 1, 1)
    assert (limited["partitions"], limited["cpu_ops"], limited["mac_share"]) == (1, 2, 0.75)
    assert limited["refusals"][0]["reason"] == "the delegate keeps only its largest partition"


def test_one_dynamic_tensor_keeps_the_whole_model_from_the_delegate():
    model = Case(0)
    placement = predict(model.finish(model.constants()).graph(), judge("voxl2-nnapi")).placement
    assert (placement["loads"], placement["accelerator_ops"]) == (True, 0)
    assert "dynamic-sized tensors" in placement["errors"][0]["reason"]
