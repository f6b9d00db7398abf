import torch

from interp_core.nn.kmeans import fit_spherical_kmeans


def test_clusters_follow_direction_and_are_ordered_by_size():
    directions = torch.eye(3)[[0] * 5 + [1] * 20 + [2] * 10]
    vectors = torch.cat([directions * torch.arange(1, 36)[:, None], torch.zeros(4, 3)])
    clusters = fit_spherical_kmeans(vectors, 35, torch.Generator().manual_seed(0))
    assert clusters.sizes.tolist() == [20, 10, 5]
    torch.testing.assert_close(clusters.centroids, torch.eye(3)[[1, 2, 0]])


def test_zero_vectors_give_no_cluster():
    clusters = fit_spherical_kmeans(torch.zeros(8, 3), 2, torch.Generator())
    assert clusters.centroids.shape == (0, 3)
