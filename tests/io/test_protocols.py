import numpy as np
import pytest

import mixkern as mk
from mixkern.io.protocols import write_protocol

THETA = [0.5, -1.25, 2.0, 0.001]


def load_table(directory, text, encoding="utf-8"):
    (directory / "table.csv").write_bytes(text.encode(encoding))
    return mk.load_protocol(directory / "table.csv")


@pytest.mark.parametrize(
    "text",
    [
        "t,theta\n0,0.5\n0.25,-1.25\n0.5,2\n0.75,1e-3\n",
        "Time\tTHETA\r\n0\t0.5\r\n0.25\t−1.25\r\n0.5\t2\r\n0.75\t1E-3",
        "t;theta\n0;0,5\n0,25;-1,25\n0,5;2\n0,75;0,001\n;\n",
        "Theta protocol, café\n2027 trial\n\n,θ (rad)\n0,0.5\n\n1,-1.25\n2,2\n3,.001\n",
        'step, theta\n1, "0,5"\n2, "-1,25"\n3, 2\n4, "0,001"\n',
        "theta\n0,5\n-1,25\n2\n0,001\n",
        "5.000e-01\n-1.250e+00\n2.000e+00\n1.000e-03\n",
        "# t theta\n0.0   0.5\n0.25 -1.25\n0.5   2\n0.75  0.001\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_table_dialects_give_same_angles(tmp_path, text, encoding):
    assert load_table(tmp_path, text, encoding).tolist() == THETA


def test_unused_column_warns(tmp_path):
    with pytest.warns(UserWarning, match="column 'note' is not used"):
        theta = load_table(tmp_path, "theta [°],note\n45,café\n-90,b\n", "cp1252")
    np.testing.assert_allclose(theta, [np.pi / 4, -np.pi / 2])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t,theta\n0,1\n0.3,2\n", "line 3: t is 0.3.*would start at 0.5"),
        ("t,theta\n0,1\n0.5,2\n1,3\n", "line 3: t is 0.5"),
        ("t,theta\n0,1\n0.5,\n", "line 3: theta is empty"),
        ("theta\n1\npi/4\n", "line 3: theta is 'pi/4'"),
        ("theta\n1\nnan\n", "line 3"),
        ("theta\n1\n#N/A\n2\n", "line 3: theta is '#n/a'"),
        ("1\n####\n2\n", "line 2"),
        ("t,theta\n0,0,5\n", "line 2 has 3 cells"),
        ("i;theta\n0;1.234\n1;0,5\n", "point on line 2 and a comma on line 3"),
        ("0,5\n1,25\n", "line 1.*no column is named theta"),
        ("theta\n0,5\n1,7\n2,1\n", "line 2: the comma may follow an index"),
        ("angle\n1\n", "no column is named theta"),
        ("theta,Theta\n1,2\n", "more than one theta"),
        ("", "no data rows"),
        ('theta (deg)\n720\n900\n"1,080"\n', "line 4: '1,080' may have a decimal mark or a thousands separator"),
        ("i;theta (deg)\n0;720\n1;1.080\n", "line 3: '1.080'"),
        ("theta (grad)\n0\n100\n", "unknown unit '.grad.'"),
        ("theta dot\n0\n1\n", "unknown unit 'dot'"),
        ("theta_1,theta_2\n0,1\n", "more than one theta"),
        ("theta,degrees\n0\n90\n", "no row has a cell under"),
        ("theta,unit\n0,deg\n90,deg\n", "unit of theta"),
        ("# angles in degrees\n0\n90\n", "line 1.*mentions a unit"),
        ("Multiples of pi\ntheta\n0\n1\n", "line 1.*mentions a unit"),
        ("t (min),theta\n0,1\n0.5,2\n", "would start at 0.00833"),
        ("t (fortnights),theta\n0,1\n0.5,2\n", "unknown unit"),
        ("a1,a3\n0,1\n", "numbered consecutively"),
        ("theta,a1,a2\n0,1,0\n", "both a theta column and amplitude columns"),
    ],
)
def test_ambiguous_table_is_rejected_with_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        load_table(tmp_path, text)


@pytest.mark.parametrize(
    "text",
    [
        "theta in degrees\n0\n90\n",
        "# theta (deg.)\n0\n90\n",
        "t theta (deg)\n0 0\n0.5 90\n",
        "t [ms]  theta in degrees\n0 0\n500 90\n",
        "theta degrees\n0\n90\n",
        "time_s,theta_deg\n0,0\n0.5,90\n",
        "Trial at 25 °C\nθ(t) [º]\n0\n90\n",
        "t;theta (deg)\n0;0\n0,5;90,000\n",
        "θ / π\n0\n0.5\n",
        "t theta / pi\n0 0\n0.5 0.5\n",
        "theta (π/4)\n0\n2\n",
        "theta [turns]\n0\n0.25\n",
    ],
)
@pytest.mark.filterwarnings("error")
def test_header_unit_is_applied(tmp_path, text):
    np.testing.assert_allclose(load_table(tmp_path, text), [0, np.pi / 2])


def test_amplitude_columns_are_ordered_by_number(tmp_path):
    amplitudes = load_table(tmp_path, "t;A3;a1;Amplitude 2\n0;3;1;2\n0,5;6;4;5,5\n")
    assert amplitudes.tolist() == [[1, 2, 3], [4, 5.5, 6]]
    assert load_table(tmp_path, "t, a1, a2\n0, 1.5, 2\n0.5, 3, 4\n").tolist() == [[1.5, 2], [3, 4]]


@pytest.mark.parametrize("shape", [(1,), (7,), (7, 1), (5, 12)])
def test_written_protocol_is_read_back_exactly(tmp_path, rng, shape):
    protocol = rng.normal(size=shape)
    write_protocol(tmp_path / "protocol.csv", protocol, 60.0)
    np.testing.assert_array_equal(mk.load_protocol(tmp_path / "protocol.csv", 60.0), protocol, strict=True)
