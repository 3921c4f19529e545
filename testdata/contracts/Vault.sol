// SPDX-License-Identifier: MIT
pragma solidity ^0.8.24;

/// A fixture: it stores, emits, pays and reverts in every way that a client must handle.
contract Vault {
    struct Order {
        address owner;
        uint64 amount;
        bytes32 tag;
    }

    address public immutable owner;
    string public name;
    uint256 public value;
    mapping(address => uint256) public deposits;

    event Stored(address indexed by, uint256 value);

    error TooLarge(uint256 given, uint256 limit);

    constructor(string memory name_, uint256 value_) {
        owner = msg.sender;
        name = name_;
        value = value_;
    }

    function store(uint256 value_) external {
        if (value_ > 1e9) revert TooLarge(value_, 1e9);
        value = value_;
        emit Stored(msg.sender, value_);
    }

    function deposit() external payable {
        deposits[msg.sender] += msg.value;
    }

    function withdraw(uint256 amount) external {
        require(deposits[msg.sender] >= amount, "rate limit: not found in deposits");
        deposits[msg.sender] -= amount;
        (bool paid,) = msg.sender.call{value: amount}("");
        require(paid);
    }

    function divide(uint256 a, uint256 b) external pure returns (uint256) {
        return a / b;
    }

    function total(Order[] calldata orders, int8 sign) external pure returns (int256 sum, uint256 count) {
        for (uint256 i = 0; i < orders.length; i++) sum += int256(uint256(orders[i].amount)) * sign;
        return (sum, orders.length);
    }
}
