from interp_core import attack, attack_at_each, certify


def test_sweep_matches_attacking_all_samples_at_every_eps(robust_model, samples):
    x, labels = samples
    sweep = attack_at_each(robust_model, x, labels, eps=(0.02, 0.1, 0.2), methods=["pgd"])
    for index, eps in enumerate((0.02, 0.1, 0.2)):
        expected_unbroken = ~attack(robust_model, x, labels, method="pgd", eps=eps).broken
        assert abs(int(sweep.standing[:, index].sum()) - int(expected_unbroken.sum())) <= 3
        is_certified = certify(robust_model, x, eps=eps).prediction
        assert sweep.standing[is_certified & expected_unbroken, index].all()
        is_broken = sweep.broken_at == index
        assert is_broken.any() or index == 0
        assert ((sweep.inputs[is_broken] - x[is_broken]).abs() <= eps + 1e-6).all()
        assert (robust_model(sweep.inputs[is_broken]).argmax(1) != labels[is_broken]).all()
