"""ixformer_distributed, against a stand-in for ixformer over real gloo processes."""

from pathlib import Path


def test_three_ranks(site, tmp_path):
    site.add_ixformer_stand_in()
    site.patch("ixformer_distributed")
    ranks = Path(__file__).with_name("three_ranks.py").read_text()
    site.run(ranks, GLOO_SOCKET_IFNAME="lo", STORE=str(tmp_path / "store"))


def test_only_what_is_missing_is_added(site):
    site.add_ixformer_stand_in()
    site.write({"ixformer/distributed.py": "gather = send = 'native'"})
    site.patch("ixformer_distributed")
    site.run("""
        import vllm, torch
        from ixformer.distributed import gather, recv, send
        assert (gather, send, recv) == ("native", "native", torch.distributed.recv)
    """)
