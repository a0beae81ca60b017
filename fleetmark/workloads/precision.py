"""torch's precision switches, whose defaults differ between releases and between operators."""


def set_switches(*, tf32: bool) -> None:
    import torch

    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    # The older setters update both of torch's interfaces. After the newer ones,
    # any library that reads `allow_tf32` raises.
    matmul.allow_tf32 = tf32
    cudnn.allow_tf32 = tf32
    matmul.allow_fp16_reduced_precision_reduction = True
    matmul.allow_bf16_reduced_precision_reduction = True
    if hasattr(matmul, "allow_fp16_accumulation"):
        matmul.allow_fp16_accumulation = False


def tf32_is_on() -> bool:
    import torch

    matmul = torch.backends.cuda.matmul
    if hasattr(matmul, "fp32_precision"):
        return bool(matmul.fp32_precision == "tf32")
    return bool(matmul.allow_tf32)
